package store

import (
	"crypto/sha256"
	"fmt"
	"strings"

	"github.com/google/go-containerregistry/pkg/name"
)

// Name is an image's name in its one normal spelling, such as pg:latest.
type Name string

// ParseName reads NAME or NAME:TAG by the rules of container registries.
func ParseName(s string) (Name, error) {
	tag, err := name.NewTag(s)
	if err != nil {
		return "", fmt.Errorf("%q is not an image name: use NAME or NAME:TAG, with lower-case letters, "+
			"digits and ._-/ in NAME", s)
	}
	short, isDefault := strings.CutPrefix(tag.Name(), name.DefaultRegistry+"/")
	if isDefault {
		short = strings.TrimPrefix(short, "library/")
	}
	return Name(short), nil
}

// Key is what a record is filed under.
type Key string

// Key is that of the image with this name.
func (n Name) Key() Key { return Key("name " + n) }

// RecipeKey is that of the unnamed image made by a recipe.
func RecipeKey(recipe string) Key { return Key("recipe " + recipe) }

// file is a hash because keys can be long and hold slashes.
func (k Key) file() string { return fmt.Sprintf("%x.json", sha256.Sum256([]byte(k))) }
