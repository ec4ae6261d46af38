package suite

import (
	"io"
	"net"
	"testing"
)

func TestReportsAreFiguresOrErrors(t *testing.T) {
	for _, c := range []struct {
		parse  func([]byte) (float64, error)
		output string
		want   float64
	}{
		{parseFio, `{"jobs": [{"error": 0, "read": {"iops": 1}, "write": {"iops": 812.5}}]}`, 812.5},
		{parseFio, `{"jobs": [{"error": 28, "write": {"iops": 812.5}}]}`, 0},
		{parseFio, `{"jobs": []}`, 0},
		{parseFio, ``, 0},
		{parseIPerf, `{"end": {"sum_sent": {"bits_per_second": 9e9}, "sum_received": {"bits_per_second": 2.5e9}}}`, 2500},
		{parseIPerf, `{"end": {}, "error": "unable to connect to server"}`, 0},
		{parseIPerf, ``, 0},
	} {
		got, err := c.parse([]byte(c.output))
		if got != c.want || (err != nil) != (c.want == 0) {
			t.Errorf("%s: got %g, %v", c.output, got, err)
		}
	}
}

func TestRoundTripsNeedAnEcho(t *testing.T) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer listener.Close()
	go func() {
		for _, echoed := range []int64{2, 1} {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			_, _ = io.CopyN(conn, conn, echoed)
			conn.Close()
		}
	}()
	address := listener.Addr().(*net.TCPAddr).AddrPort()
	took, err := roundTrips(t.Context(), address, 0)
	if err != nil || len(took) != 1 {
		t.Errorf("got %v, %v", took, err)
	}
	_, err = roundTrips(t.Context(), address, 0)
	if err == nil {
		t.Error("a connection that ended gave no error")
	}
}
