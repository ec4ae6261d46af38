apiVersion: apps/v1
kind: DaemonSet
metadata: {name: kube-network-policies, namespace: kube-system}
spec:
  selector: {matchLabels: {app: kube-network-policies}}
  template:
    metadata: {labels: {app: kube-network-policies}}
    spec:
      hostNetwork: true
      serviceAccountName: kube-network-policies
      containers:
        - name: enforcer
          image: %s
          # It removes its rules only when it is interrupted.
          command: [sh, -c, '/enforcer --disable-nri --netfilter-bug-1766-fix=false & trap "kill -INT $!; wait" TERM; wait']
          securityContext: {capabilities: {add: [NET_ADMIN]}}
          volumeMounts: [{name: program, mountPath: /enforcer, readOnly: true}]
      volumes: [{name: program, hostPath: {path: %q, type: File}}]
---
apiVersion: v1
kind: ServiceAccount
metadata: {name: kube-network-policies, namespace: kube-system}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: kube-network-policies}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: view}
subjects: [{kind: ServiceAccount, name: kube-network-policies, namespace: kube-system}]
