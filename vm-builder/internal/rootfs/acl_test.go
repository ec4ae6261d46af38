package rootfs

import (
	"testing"

	it "github.com/bellows-vm/bellows/vm-builder/internal/imagetest"
)

func TestAnACLThatIsLeftOutGivesTheGroupNoMore(t *testing.T) {
	for acl, want := range map[string]uint32{
		"user::rw-\nuser:app:rw-\ngroup::---\nmask::rw-\nother::---\n": 0o600,
		"user::rw-,group::r-x,other::---,group:adm:rw-:4,mask::rw-":    0o640,
		"": 0o660,
	} {
		file := it.File("f", "").Owned(0, 0, 0o660)
		file.PAXRecords = map[string]string{"SCHILY.acl.access": acl}
		node, err := decode(&file.Header)
		it.Check(t, err)
		if node.Perm != want {
			t.Errorf("%q gives the mode %o, want %o", acl, node.Perm, want)
		}
	}
}
