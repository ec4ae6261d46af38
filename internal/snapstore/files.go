package snapstore

import (
	"bytes"
	"context"
	"encoding/json"
	"io"
	"io/fs"

	"github.com/bellows-vm/bellows/proto/guestapi"
)

// Files are the files of a VM's ConfigMaps and Secrets, by the name of their disk.
type Files map[string][]guestapi.File

// storedFile is a guestapi.File whose JSON has its data.
type storedFile struct {
	Path string      `json:"path"`
	Mode fs.FileMode `json:"mode"`
	Data []byte      `json:"data"`
}

func convertFiles[From, To any](disks map[string][]From, convert func(From) To) map[string][]To {
	converted := map[string][]To{}
	for disk, files := range disks {
		converted[disk] = nil
		for _, f := range files {
			converted[disk] = append(converted[disk], convert(f))
		}
	}
	return converted
}

// WriteFiles writes FilesPart, unless there are no files.
func WriteFiles(ctx context.Context, to Writer, files Files) error {
	data, err := json.Marshal(convertFiles(files, func(f guestapi.File) storedFile { return storedFile(f) }))
	if err != nil || len(files) == 0 {
		return err
	}
	return to.Write(ctx, FilesPart, 0, StreamExtents(bytes.NewReader(data)))
}

// ReadFiles returns nil if the snapshot has no FilesPart.
func ReadFiles(ctx context.Context, from Reader) (Files, error) {
	part, found := from.Manifest().Part(FilesPart)
	if !found {
		return nil, nil
	}
	content := Stream(from.Read(ctx, FilesPart), part.Size)
	defer content.Close()
	data, err := io.ReadAll(content)
	if err != nil {
		return nil, err
	}
	var stored map[string][]storedFile
	if err := json.Unmarshal(data, &stored); err != nil {
		return nil, err
	}
	return convertFiles(stored, func(f storedFile) guestapi.File { return guestapi.File(f) }), nil
}
