# Migrates the VM of postgres.yaml to a new runner while it runs.
# On one host, `bellows migrate postgres` does this.
apiVersion: vm.neon.tech/v1
kind: VirtualMachineMigration
metadata:
  name: move-postgres
spec:
  vmName: postgres
  # After this many seconds the migration is cancelled, and the VM stays where it is.
  completionTimeout: 600
  # Bytes per second.
  maxBandwidth: 1Gi
