package kernelbuild

import (
	"regexp"
	"testing"
)

func TestSatisfies(t *testing.T) {
	got := parseConfig("CONFIG_SMP=y\nCONFIG_NR_CPUS=64\nCONFIG_VT=y\n# CONFIG_SWAP is not set\n")

	met := "# A comment with x=y.\nCONFIG_SMP=y\n# CONFIG_SWAP is not set\n# CONFIG_HIDDEN is not set\n"
	if err := got.satisfies(parseConfig(met)); err != nil {
		t.Error(err)
	}

	err := got.satisfies(parseConfig("CONFIG_NR_CPUS=255\nCONFIG_SWAP=y\nCONFIG_RENAMED=y\n# CONFIG_VT is not set\n"))
	want := `options in kernel.config were not applied; check their names and dependencies:
  CONFIG_NR_CPUS is 64, not 255
  CONFIG_RENAMED is n, not y
  CONFIG_SWAP is n, not y
  CONFIG_VT is y, not n`
	if err == nil || err.Error() != want {
		t.Errorf("got %v, want %s", err, want)
	}
}

func TestInputs(t *testing.T) {
	base := tunedInputs("6.12.1", "CONFIG_A=y\nCONFIG_B=y\n", "patch")
	if tunedInputs("6.12.1", "# Why.\nCONFIG_B=y\nCONFIG_A=y\n", "patch") != base {
		t.Error("a comment or a new order causes a rebuild")
	}
	for what, changed := range map[string]string{
		"source": tunedInputs("6.12.2", "CONFIG_A=y\nCONFIG_B=y\n", "patch"),
		"option": tunedInputs("6.12.1", "CONFIG_A=y\n# CONFIG_B is not set\n", "patch"),
		"patch":  tunedInputs("6.12.1", "CONFIG_A=y\nCONFIG_B=y\n", "other"),
	} {
		if changed == base {
			t.Errorf("another %s causes no rebuild", what)
		}
	}
}

// Kconfig would take a mistyped line for a comment, and a repeated option's last value.
func TestFragmentStatesEachOptionOnce(t *testing.T) {
	mentions := regexp.MustCompile(`CONFIG_\w+`).FindAllString(fragment, -1)
	options := parseConfig(fragment)
	if len(mentions) != len(options) {
		t.Errorf("%d mentions of %d options", len(mentions), len(options))
	}
	for name, value := range options {
		if value == "m" {
			t.Errorf("%s is a module, and the bundle has none", name)
		}
	}
}
