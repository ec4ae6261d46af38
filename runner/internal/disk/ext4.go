package disk

import (
	"bytes"
	"context"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"slices"

	"github.com/bellows-vm/bellows/proto/units"
)

// format makes an ext4 that fills f. With zeroed, f is known to hold only zeros.
func format(ctx context.Context, f *os.File, quotas, zeroed bool) error {
	program, err := findMke2fs()
	if err != nil {
		return err
	}
	// Named features and sizes make the same file system whatever the host's mke2fs.conf says.
	features := "none,has_journal,extent,huge_file,flex_bg,metadata_csum,64bit,dir_nlink,extra_isize,sparse_super,large_file,filetype,resize_inode,dir_index,ext_attr"
	extended := "root_owner=0:0,nodiscard,lazy_itable_init=1"
	if quotas {
		features, extended = features+",quota,project", extended+",quotatype=prjquota"
	}
	if zeroed {
		extended += ",assume_storage_prezeroed=1"
	}
	cmd := exec.CommandContext(ctx, program, "-q", "-F", "-t", "ext4", "-b", "4096", "-I", "256", "-i", "16384",
		"-m", "0", "-O", features, "-E", extended, "/proc/self/fd/3")
	cmd.ExtraFiles = []*os.File{f}
	if out, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("make a file system: %s (%w)", bytes.TrimSpace(out), err)
	}
	return f.Sync()
}

func findMke2fs() (string, error) {
	for _, name := range []string{"mke2fs", "/usr/sbin/mke2fs", "/sbin/mke2fs"} {
		if path, err := exec.LookPath(name); err == nil {
			return path, nil
		}
	}
	return "", errors.New("mke2fs is not installed (Debian: apt install e2fsprogs)")
}

// content is what a disk holds.
type content struct {
	blank bool
	// uuid is that of an ext4, and is empty for anything else.
	uuid string
}

// edge is how much of each end of a disk must be zeros for it to be blank. Every file system,
// partition table, RAID and volume manager has a mark within it.
const edge = units.MiB

func inspect(path string) (content, error) {
	f, err := os.Open(path)
	if err != nil {
		return content{}, err
	}
	defer f.Close()
	size, err := f.Seek(0, io.SeekEnd)
	if err != nil {
		return content{}, err
	}
	if units.Bytes(size) < 2*edge {
		return content{}, fmt.Errorf("it has only %d bytes", size)
	}
	ends := make([]byte, 2*edge)
	_, headErr := f.ReadAt(ends[:edge], 0)
	_, tailErr := f.ReadAt(ends[edge:], size-int64(edge))
	if err := errors.Join(headErr, tailErr); err != nil {
		return content{}, err
	}
	const superblock, magic, uuid = 1024, 0x38, 0x68
	if s := ends[superblock:]; string(s[magic:magic+2]) == "\x53\xef" {
		return content{uuid: hex.EncodeToString(s[uuid : uuid+16])}, nil
	}
	return content{blank: !slices.ContainsFunc(ends, func(b byte) bool { return b != 0 })}, nil
}
