package v1

import (
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/intstr"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/apimachinery/pkg/util/validation/field"
)

const maxProbeSeconds = 24 * 3600

// PortNumber returns a TCP port that is given by its number or by its name in Ports, or else zero.
func (g *Guest) PortNumber(port intstr.IntOrString) int32 {
	if port.Type == intstr.Int {
		return port.IntVal
	}
	if i := slices.IndexFunc(g.Ports, func(p Port) bool {
		return p.Name != "" && p.Name == port.StrVal && p.Protocol != corev1.ProtocolUDP
	}); i >= 0 {
		return g.Ports[i].Port
	}
	return 0
}

func (g *Guest) validateProbe(p *field.Path) (errs field.ErrorList) {
	probe := g.ReadinessProbe
	if probe == nil {
		return nil
	}
	handlers := 0
	address := func(p *field.Path, host string, port intstr.IntOrString) {
		handlers++
		if number := g.PortNumber(port); number < 1 || number > 65535 {
			errs = append(errs, field.Invalid(p.Child("port"), port.String(),
				"must be from 1 to 65535, or the name of a TCP port in spec.guest.ports"))
		}
		if host != "" {
			errs = append(errs, field.Forbidden(p.Child("host"), "a probe always connects to the guest"))
		}
	}
	if probe.Exec != nil {
		handlers++
		errs = append(errs, required(p.Child("exec", "command"), strings.Join(probe.Exec.Command, ""))...)
	}
	if t := probe.TCPSocket; t != nil {
		address(p.Child("tcpSocket"), t.Host, t.Port)
	}
	if h, at := probe.HTTPGet, p.Child("httpGet"); h != nil {
		address(at, h.Host, h.Port)
		if h.Scheme != "" {
			errs = append(errs, oneOf(at.Child("scheme"), h.Scheme, corev1.URISchemeHTTP, corev1.URISchemeHTTPS)...)
		}
		for i, header := range h.HTTPHeaders {
			for _, problem := range validation.IsHTTPHeaderName(header.Name) {
				errs = append(errs, field.Invalid(at.Child("httpHeaders").Index(i).Child("name"), header.Name, problem))
			}
		}
	}
	if handlers != 1 || probe.GRPC != nil {
		errs = append(errs, field.Invalid(p, field.OmitValueType{}, "needs exactly one of tcpSocket, httpGet and exec"))
	}
	if probe.TerminationGracePeriodSeconds != nil {
		errs = append(errs, field.Forbidden(p.Child("terminationGracePeriodSeconds"), "does not apply to a readiness probe"))
	}
	return slices.Concat(errs,
		between(p.Child("initialDelaySeconds"), probe.InitialDelaySeconds, 0, maxProbeSeconds),
		between(p.Child("periodSeconds"), probe.PeriodSeconds, 0, maxProbeSeconds),
		between(p.Child("timeoutSeconds"), probe.TimeoutSeconds, 0, maxProbeSeconds),
		between(p.Child("successThreshold"), probe.SuccessThreshold, 0, 1000),
		between(p.Child("failureThreshold"), probe.FailureThreshold, 0, 1000))
}
