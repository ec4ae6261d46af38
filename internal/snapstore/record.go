package snapstore

import (
	"bytes"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"io/fs"
	"strconv"
)

// Format is the first line of a record, such as "bellows snapshot 1". The second is the SHA-256 of the rest, which is
// JSON.
type Format struct {
	Name    string
	Version int
}

func (f Format) String() string { return f.Name + " " + strconv.Itoa(f.Version) }

// Encode returns the record of a value.
func (f Format) Encode(value any) ([]byte, error) {
	body, err := json.Marshal(value)
	return fmt.Appendf(nil, "%s\n%x\n%s", f, sha256.Sum256(body), body), err
}

// Decode reads a record of this version or an earlier one. The error for a later one is not a Corrupt.
func (f Format) Decode(data []byte, value any) error {
	line, rest, _ := bytes.Cut(data, []byte("\n"))
	number, found := bytes.CutPrefix(line, []byte(f.Name+" "))
	version, err := strconv.ParseUint(string(number), 10, 64)
	if !found || err != nil || version == 0 {
		return Corrupt("its record does not begin with its format")
	} else if version > uint64(f.Version) {
		return fmt.Errorf("its format is %.40q, and this release reads up to %q: upgrade Bellows", line, f)
	}
	sum, body, _ := bytes.Cut(rest, []byte("\n"))
	if string(sum) != fmt.Sprintf("%x", sha256.Sum256(body)) {
		return Corrupt("its record does not match its checksum")
	}
	return json.Unmarshal(body, value)
}

// Stamp changes whenever a file is written.
type Stamp struct {
	Size       int64 `json:"size"`
	ModifiedNs int64 `json:"modifiedNs"`
}

// StampOf returns a file's stamp.
func StampOf(info fs.FileInfo) Stamp { return Stamp{info.Size(), info.ModTime().UnixNano()} }
