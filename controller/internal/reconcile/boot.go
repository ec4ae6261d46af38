package reconcile

import (
	"context"
	"fmt"
)

// planBoot names the VM's next pod, once its back-off is over and no earlier copy can be running.
func (p *pass) planBoot(ctx context.Context) error {
	if b := p.stored.Backoff; b != nil && p.now.Time.Before(b.Until.Time) {
		p.lookAgainAt(b.Until.Time)
	} else if old := p.stillRunning(); old != nil {
		p.pending("OldPodRunning", fmt.Sprintf("pod %s on node %s is not known to have ended", old.Name, old.Spec.NodeName))
	} else if free, err := p.claimsFree(ctx); !free {
		return err
	} else if err := p.leaseAddress(ctx); err != nil {
		p.pending("NoAddress", err.Error())
		p.lookAgainAt(p.now.Add(retryRefused))
	} else if err := p.nameSSHKey(ctx); refused(err) {
		p.pending("SSHKeyRefused", err.Error())
		p.lookAgainAt(p.now.Add(retryRefused))
	} else if err != nil {
		return err
	} else {
		p.vm.Status.PodName = p.newPodName()
		p.pending("Starting", "the pod is starting")
	}
	return nil
}

func (p *pass) boot(ctx context.Context) error {
	if free, err := p.claimsFree(ctx); !free {
		return err
	}
	o := p.placement(nil)
	o.Name, o.Size = p.stored.PodName, p.desired().Size
	if image := p.vm.Spec.Guest.KernelImage; image != nil {
		o.KernelImage = *image
	}
	certificate := p.vm.Status.RunnerCertificate
	refusal, err := p.createPod(ctx, o)
	if refusal != nil {
		// Otherwise each attempt would change the status, and so bring on the next at once.
		p.vm.Status.RunnerCertificate = certificate
		p.pending(refusal.Reason, refusal.Message)
		p.lookAgainAt(p.now.Add(retryRefused))
	}
	return err
}
