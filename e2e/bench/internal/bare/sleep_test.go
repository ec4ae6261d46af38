package bare

import "testing"

func TestMigratesToFiles(t *testing.T) {
	for version, want := range map[string]bool{
		"7.2.22": false, "8.1.5": false, "8.2.0": true, "10.0.13": true, "11.1.4": true,
	} {
		if got := migratesToFiles(version); got != want {
			t.Errorf("%s: got %t", version, got)
		}
	}
}
