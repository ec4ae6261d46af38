# The images are REGISTRY/bellows-controller:TAG, bellows-node and bellows-runner, as
# `make images` and `make push` name them.
image:
  registry: localhost
  tag: dev
  pullPolicy: IfNotPresent

# For the controller and the node daemon, as [{name: SECRET}]. A runner's pod is in its
# VM's namespace, where these are out of reach.
imagePullSecrets: []

controller:
  # One leads, and all answer the webhooks.
  replicas: 2
  resources:
    requests:
      cpu: 10m
      memory: 64Mi

node:
  resources:
    requests:
      cpu: 10m
      memory: 32Mi
  # A VM can run only on a node that has the daemon.
  tolerations:
    - operator: Exists

# The VXLAN between the nodes, on which a VM keeps its address when it moves.
overlay:
  # Must not overlap the networks of the nodes, pods or Services.
  cidr: 10.100.0.0/16
  # UDP. Not the usual 4789, which the cluster's CNI may be using.
  port: 4790
  vni: 100

# The kubelet's --root-dir, under which device plugins register.
kubeletDir: /var/lib/kubelet

# Whether the cluster can resize a running pod, as Kubernetes 1.33 and later can. If not,
# each pod reserves its VM's largest size.
inPlaceResize: true
