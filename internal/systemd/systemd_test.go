package systemd

import "testing"

func TestUnitOf(t *testing.T) {
	for cgroup, want := range map[string]Unit{
		"/":         {},
		"/docker/a": {},
		"/user.slice/user-0.slice/session-3.scope":                             {"session-3.scope", "user-0.slice", false},
		"/system.slice/db.service/payload/inner.scope":                         {"db.service", "system.slice", false},
		"/user.slice/user-1000.slice/user@1000.service/app.slice/vte-1.scope":  {"vte-1.scope", "app.slice", true},
		"/user.slice/user-1000.slice/user@1000.service/app.slice/mine.service": {"mine.service", "app.slice", true},
	} {
		if got := UnitOf(cgroup); got != want {
			t.Errorf("%s: got %+v, want %+v", cgroup, got, want)
		}
	}
}

func TestResidentLeavesOnlyForAManagerThatOutlastsItsUnit(t *testing.T) {
	login, mine := Unit{Name: "session-3.scope"}, Unit{Name: "db.service"}
	for _, c := range []struct {
		from                           Unit
		shared, limited, root, lingers bool
		want                           string
	}{
		{from: Unit{}, root: true, want: "stays"},
		{from: login, root: true, want: "system"},
		{from: login, want: "stays"},
		{from: login, lingers: true, want: "user"},
		{from: login, root: true, limited: true, want: "stays"},
		{from: login, root: true, limited: true, shared: true, want: "system"},
		{from: Unit{Name: "vte-1.scope", OfUser: true}, want: "user"},
		{from: Unit{Name: Service}, root: true, want: "system"},
		{from: Unit{Name: Service, OfUser: true}, want: "user"},
		{from: Unit{Name: "bellows@ann.service"}, lingers: true, shared: true, want: "stays"},
		{from: mine, root: true, want: "stays"},
		{from: mine, root: true, shared: true, want: "system"},
	} {
		got := "stays"
		if ofUser, leaves := (Resident{Shared: c.shared}).destination(c.from, c.limited, c.root, c.lingers); leaves {
			got = map[bool]string{true: "user", false: "system"}[ofUser]
		}
		if got != c.want {
			t.Errorf("%+v: got %s", c, got)
		}
	}
}
