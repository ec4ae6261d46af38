# Postgres with a backup every night, of which the last 14 are kept. Create the bucket first.
#
#   kubectl apply -f examples/backups.yaml
#
# Keep a copy of the Secret outside the cluster: it is all that a restore needs, and none is possible without it.
apiVersion: v1
kind: Secret
metadata:
  name: bellows-repository
stringData:
  BELLOWS_REPOSITORY: s3://my-bucket/production
  BELLOWS_REPOSITORY_PASSWORD: change-me
  AWS_REGION: eu-west-1
  AWS_ACCESS_KEY_ID: change-me
  AWS_SECRET_ACCESS_KEY: change-me
---
apiVersion: v1
kind: Secret
metadata:
  name: orders
stringData:
  password: change-me
---
apiVersion: vm.neon.tech/v1
kind: VirtualMachine
metadata:
  name: orders
spec:
  backup:
    schedule: "30 2 * * *"
    keep: 14
  guest:
    memorySlotSize: 1Gi
    rootDisk:
      image: postgres-vm:latest
    env:
      - name: POSTGRES_PASSWORD_FILE
        value: /etc/postgres-secret/password
    ports:
      - name: postgres
        port: 5432
  disks:
    - name: data
      mountPath: /var/lib/postgresql/data
      volumeClaimTemplate:
        spec:
          resources:
            requests:
              storage: 10Gi
    - name: password
      mountPath: /etc/postgres-secret
      secret:
        secretName: orders
  service: {}
