package qemu

import "testing"

func TestTheStderrSummaryLeavesOutRegisters(t *testing.T) {
	const stderr = `KVM internal error. Suberror: 1
extra data[0]: 0x0000000000000001
emulation failure
EAX=00000000 EBX=00000000
R8 =0000000000000000 R9 =0000000000000000
ES =0000 00000000 0000ffff 00009300
GDT=     00000000 0000ffff
EFER=0000000000000000
Code=<00> 00 00

`
	if got, want := stderrSummary(stderr), "KVM internal error. Suberror: 1; emulation failure"; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}
