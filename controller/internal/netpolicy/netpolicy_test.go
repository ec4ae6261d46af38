package netpolicy

import (
	"fmt"
	"net/netip"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/yaml"

	v1 "github.com/bellows-vm/bellows/proto/api/v1"
)

func TestPolicyEvaluation(t *testing.T) {
	const (
		in   = "podSelector: {matchLabels: {app: db}}, policyTypes: [Ingress], ingress: "
		out  = "podSelector: {matchLabels: {app: web}}, policyTypes: [Egress], egress: "
		rest = " batch:5432,53 proxy:5432,53 unheard-of:5432,53 node:5432,53"
	)
	for name, c := range map[string]struct{ specs, want string }{
		"no policy":         {"", "web:5432,53" + rest},
		"deny all":          {"podSelector: {}, policyTypes: [Ingress]", ""},
		"another pod's":     {"podSelector: {matchLabels: {app: other}}, policyTypes: [Ingress]", "web:5432,53" + rest},
		"allow all":         {in + "[{}]", "web:5432,53" + rest},
		"pods":              {in + "[{from: [{podSelector: {matchLabels: {app: web}}}]}]", "web:5432,53"},
		"its own namespace": {in + "[{from: [{podSelector: {}}]}]", "web:5432,53 batch:5432,53"},
		"every namespace": {in + "[{from: [{namespaceSelector: {}}], ports: [{port: 5432}]}]",
			"web:5432 batch:5432 proxy:5432"},
		"both selectors": {
			in + "[{from: [{namespaceSelector: {matchLabels: {team: b}}, podSelector: {matchLabels: {app: " +
				"web}}}]}]", "proxy:5432,53",
		},
		"policies add up": {in + "[{from: [{podSelector: {}}], ports: [{port: sql}]}];" + in +
			"[{from: [{podSelector: {matchLabels: {app: web}}}], ports: [{protocol: UDP}]}]", "web:5432,53 batch:5432"},
		"a range, of TCP": {in + "[{from: [{podSelector: {}}], ports: [{port: 1, endPort: 6000}]}]",
			"web:5432 batch:5432"},
		"a block":           {in + "[{from: [{ipBlock: {cidr: 10.0.0.0/8, except: [10.244.0.0/16]}}]}]", "node:5432,53"},
		"a block of pods":   {in + "[{from: [{ipBlock: {cidr: 10.244.0.2/32}}]}]", "web:5432,53"},
		"a block of VMs":    {in + "[{from: [{ipBlock: {cidr: 10.100.0.0/16}}]}]", "web:5432,53"},
		"a peer of no kind": {in + "[{from: [{}]}]", ""},
		"rules of no type":  {in + "[]; podSelector: {matchLabels: {app: db}}, policyTypes: [Egress], ingress: [{}]", ""},
		"no egress":         {out + "[]", rest[1:]},
		"egress to a port": {out + "[{to: [{podSelector: {matchLabels: {app: db}}}], ports: [{port: sql}]}]",
			"web:5432" + rest},
		"egress to the world": {out + "[{to: [{ipBlock: {cidr: 0.0.0.0/0, except: [10.244.0.0/16]}}]}]", rest[1:]},
		"egress but to VMs":   {out + "[{to: [{ipBlock: {cidr: 0.0.0.0/0, except: [10.100.0.0/16]}}]}]", rest[1:]},
	} {
		t.Run(name, func(t *testing.T) {
			var policies []networkingv1.NetworkPolicy
			for spec := range strings.FieldsFuncSeq(c.specs, func(r rune) bool { return r == ';' }) {
				p := networkingv1.NetworkPolicy{ObjectMeta: metav1.ObjectMeta{Namespace: "a"}}
				err := yaml.UnmarshalStrict([]byte("{"+spec+"}"), &p.Spec)
				if err != nil {
					t.Fatal(err)
				}
				policies = append(policies, p)
			}
			if got := callersOfDB(policies); got != c.want {
				t.Errorf("got  %s\nwant %s", got, c.want)
			}
		})
	}
}

func callersOfDB(policies []networkingv1.NetworkPolicy) string {
	all := New(policies, []corev1.Namespace{
		{
			ObjectMeta: metav1.ObjectMeta{Name: "a"},
		}, {ObjectMeta: metav1.ObjectMeta{Name: "b", Labels: map[string]string{"team": "b"}}},
	}, netip.MustParsePrefix("10.100.0.0/16"))
	party := func(namespace, app, ip, overlay string) *Peer {
		address, _ := netip.ParseAddr(overlay)
		return all.Peer(namespace, Profile{Labels: map[string]string{"app": app}, IP: netip.MustParseAddr(ip)}, address)
	}
	db := party("a", "db", "10.244.0.1", "10.100.0.1")
	var callers []string
	for _, c := range []struct {
		name string
		*Peer
	}{
		{"web", party("a", "web", "10.244.0.2", "10.100.0.2")}, {"batch", party("a", "batch", "10.244.0.3", "")}, {"proxy",
			party("b", "web", "10.244.0.4", "")},
		{"unheard-of", party("c", "web", "10.244.0.5", "")}, {"node", party("", "", "10.200.0.1", "")},
	} {
		var open []string
		for _, port := range []v1.Port{{Name: "sql", Port: 5432}, {Port: 53, Protocol: corev1.ProtocolUDP}} {
			if c.MayConnect(db, port) {
				open = append(open, fmt.Sprint(port.Port))
			}
		}
		if open != nil {
			callers = append(callers, c.name+":"+strings.Join(open, ","))
		}
	}
	return strings.Join(callers, " ")
}

func TestParsePorts(t *testing.T) {
	for list, want := range map[string]string{
		"": "[] <nil>", "1, 65535/TCP,53/UDP": "[{ 1 TCP} { 65535 TCP} { 53 UDP}] <nil>",
		"0": `"0" is not a port`, "80,65536": `"65536" is not`, "53/SCTP": `"53/SCTP" is not`, "http": `"http" is not`,
	} {
		if got := fmt.Sprint(ParsePorts(list)); !strings.Contains(got, want) {
			t.Errorf("%q: got %s, want %s", list, got, want)
		}
	}
}

// Nodes and the controller are upgraded at different times.
func TestAProfileKeepsItsFormat(t *testing.T) {
	const text = `{"labels":{"app":"db"},"ip":"10.244.0.1","ports":[{"name":"sql","port":5432,"protocol":"TCP"}]}`
	p, ok := Decode(text)
	if !ok || p.Encode() != text {
		t.Errorf("got %s", p.Encode())
	}
}
