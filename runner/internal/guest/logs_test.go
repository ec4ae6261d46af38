package guest

import (
	"math"
	"strings"
	"testing"
)

// A broken session may still deliver what it holds while the next one asks for the same bytes.
func TestLogsWriteEachByteOnce(t *testing.T) {
	var out strings.Builder
	logs := &Logs{out: &out}
	logs.write(chunk(0, "one two "))
	logs.write(chunk(0, "one "))
	logs.write(chunk(4, "two three"))
	logs.write(chunk(math.MinInt64, "x"))
	logs.write(chunk(math.MaxInt64, "x"))
	if out.String() != "one two three" || logs.Offset() != 13 {
		t.Errorf("wrote %q, up to offset %d", &out, logs.Offset())
	}
}
