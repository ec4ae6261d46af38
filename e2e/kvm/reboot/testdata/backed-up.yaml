apiVersion: vm.neon.tech/v1
kind: VirtualMachine
metadata: {name: job}
spec:
  restartPolicy: Never
  backup: {schedule: "@weekly", repository: /var/backups/vms}
  terminationGracePeriodSeconds: 1
  guest:
    memorySlotSize: 128Mi
    rootDisk: {image: busybox}
    args: [sleep, "99999"]
