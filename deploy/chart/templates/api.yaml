{{- /*
The CRDs are templates because Helm never upgrades what is in crds/. They are kept on
uninstall because deleting them would delete every VM.
*/}}
{{- range list "virtualmachines" "virtualmachinemigrations" "virtualmachinesnapshots" "scalingpolicies" "scalingrecommendations" }}
{{- $crd := $.Files.Get (printf "api/vm.neon.tech_%s.yaml" .) | fromYaml }}
{{- $_ := set $crd.metadata.annotations "helm.sh/resource-policy" "keep" }}
---
{{ toYaml $crd }}
{{- end }}
