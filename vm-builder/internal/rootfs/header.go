package rootfs

import (
	"archive/tar"
	"fmt"
	"math"
	"regexp"
	"slices"
	"strings"
)

// XattrRecord starts the name of a PAX record that holds an extended attribute.
const XattrRecord = "SCHILY.xattr."

// linuxXattrs are the namespaces that Linux has. Container runtimes drop attributes of
// other systems too, such as com.apple.provenance.
var linuxXattrs = []string{"user.", "trusted.", "security.", "system.posix_acl_"}

// decode turns a header into a node without content.
func decode(h *tar.Header) (*Node, error) {
	if !within(int64(h.Uid), math.MaxUint32) || !within(int64(h.Gid), math.MaxUint32) {
		return nil, fmt.Errorf("the owner %d:%d is out of range", h.Uid, h.Gid)
	}
	n := &Node{Attrs: Attrs{
		Perm:    permissions(h),
		UID:     uint32(h.Uid),
		GID:     uint32(h.Gid),
		ModTime: h.ModTime,
		Xattrs:  xattrs(h),
	}}
	switch h.Typeflag {
	case tar.TypeReg, tar.TypeCont, tar.TypeGNUSparse:
		n.Kind = Regular
	case tar.TypeDir:
		n.Kind, n.children = Directory, map[string]entry{}
	case tar.TypeFifo:
		n.Kind = FIFO
	case tar.TypeSymlink:
		if h.Linkname == "" || len(h.Linkname) > maxPath {
			return nil, fmt.Errorf("a symlink's target must have 1 to %d bytes", maxPath)
		}
		n.Kind, n.Target, n.Perm = Symlink, h.Linkname, 0o777
	case tar.TypeChar, tar.TypeBlock:
		if !within(h.Devmajor, 1<<12-1) || !within(h.Devminor, 1<<20-1) {
			return nil, fmt.Errorf("the device number %d:%d is out of range", h.Devmajor, h.Devminor)
		}
		n.Kind, n.Major, n.Minor = CharDevice, uint32(h.Devmajor), uint32(h.Devminor)
		if h.Typeflag == tar.TypeBlock {
			n.Kind = BlockDevice
		}
	default:
		return nil, fmt.Errorf("unknown tar entry type %q", h.Typeflag)
	}
	return n, nil
}

// groupEntry matches the owning group's entry in a textual ACL.
var groupEntry = regexp.MustCompile(`(?m)(?:^|,)group::([r-])([w-])([x-])`)

// permissions handles an ACL that is present only as text, which is not applied. The mode's group bits are then the
// ACL's mask, which may grant more than the group has.
func permissions(h *tar.Header) uint32 {
	perm := uint32(h.Mode & 0o7777)
	entry := groupEntry.FindStringSubmatch(h.PAXRecords["SCHILY.acl.access"])
	if entry == nil || h.PAXRecords[XattrRecord+"system.posix_acl_access"] != "" {
		return perm
	}
	for i, right := range entry[1:] {
		if right == "-" {
			perm &^= 0o040 >> i
		}
	}
	return perm
}

func within(n, limit int64) bool { return 0 <= n && n <= limit }

func xattrs(h *tar.Header) map[string]string {
	var found map[string]string
	for key, value := range h.PAXRecords {
		name, ok := strings.CutPrefix(key, XattrRecord)
		if !ok || !slices.ContainsFunc(linuxXattrs, func(ns string) bool { return strings.HasPrefix(name, ns) }) {
			continue
		}
		if found == nil {
			found = map[string]string{}
		}
		// The value is a slice of the whole PAX header, which should not stay in memory.
		found[strings.Clone(name)] = strings.Clone(value)
	}
	return found
}
