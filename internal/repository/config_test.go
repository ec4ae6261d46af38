package repository

import (
	"maps"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/bellows-vm/bellows/proto/runnerapi"
)

const someCertificate = "-----BEGIN CERTIFICATE-----\nAAAA\n-----END CERTIFICATE-----\n"

func settingsWith(changes map[string]string) map[string]string {
	settings := map[string]string{
		URLSetting: "s3://backups/a", PasswordSetting: " secret \n", EndpointSetting: "http://127.0.0.1:1/",
		AccessKeyIDSetting: "id\n", SecretAccessKeySetting: "key",
	}
	maps.Copy(settings, changes)
	return settings
}

func configure(changes map[string]string) (runnerapi.Repository, error) {
	return Configure(func(name string) string { return settingsWith(changes)[name] })
}

func TestSettings(t *testing.T) {
	got, err := configure(map[string]string{RegionSetting: "here", SessionTokenSetting: "token"})
	want := runnerapi.Repository{URL: "s3://backups/a", Password: " secret ", Endpoint: "http://127.0.0.1:1/",
		Region: "here", AccessKeyID: "id", SecretAccessKey: "key", SessionToken: "token"}
	if err != nil || got != want {
		t.Errorf("got %+v, %v", got, err)
	}
	got, err = configure(map[string]string{URLSetting: "backups/", CASetting: "/is/not/read"})
	dir, _ := filepath.Abs("backups")
	if err != nil || got != (runnerapi.Repository{URL: dir, Password: " secret "}) {
		t.Errorf("got %+v, %v", got, err)
	}
	for location, want := range map[string]string{"s3://abc": "", "s3://abc/": "", "s3://abc//x y//é/": "x y/é/"} {
		if name, prefix, err := parseBucket(location); name != "abc" || prefix != want || err != nil {
			t.Errorf("%s: got %q, %q, %v", location, name, prefix, err)
		}
	}
}

func TestBadSettingsAreNamed(t *testing.T) {
	for _, c := range []struct{ setting, value, want string }{
		{URLSetting, "", "set " + URLSetting},
		{URLSetting, "s3://", "not s3://BUCKET/PREFIX"},
		{URLSetting, "s3://id:hunter2@host/bucket", "not s3://BUCKET/PREFIX"},
		{URLSetting, "s3://backups/../a", `may not contain ".."`},
		{URLSetting, "s3:/backups", "a directory or s3://"},
		{URLSetting, "https://id:hunter2@host/bucket", EndpointSetting},
		{PasswordSetting, "\n", "set " + PasswordSetting},
		{EndpointSetting, "host:9000", EndpointSetting},
		{EndpointSetting, "https://host/bucket", EndpointSetting},
		{EndpointSetting, "https://id:hunter2@host", EndpointSetting},
		{AccessKeyIDSetting, "", "set " + AccessKeyIDSetting},
		{SecretAccessKeySetting, "", SecretAccessKeySetting},
		{CASetting, filepath.Join(t.TempDir(), "missing"), "no such file"},
		{CASetting, os.DevNull, "no PEM certificate"},
		{CASetting, someCertificate, "no PEM certificate"},
	} {
		_, err := configure(map[string]string{c.setting: c.value})
		if err == nil || !strings.Contains(err.Error(), c.want) || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%s=%q: got %v, want %q", c.setting, c.value, err, c.want)
		}
	}
}

func TestOnlyCertificatesAreTakenFromAFile(t *testing.T) {
	path := filepath.Join(t.TempDir(), "ca.pem")
	key := strings.ReplaceAll(someCertificate, "CERTIFICATE", "PRIVATE KEY")
	must(t, os.WriteFile(path, []byte(key+someCertificate), 0o600))
	if got, err := certificates(path); got != someCertificate || err != nil {
		t.Errorf("got %q, %v", got, err)
	}
}

func TestASecretNamesNoPath(t *testing.T) {
	fromSecret := func(changes map[string]string) error {
		data := map[string][]byte{}
		for key, value := range settingsWith(changes) {
			data[key] = []byte(value)
		}
		_, err := FromSecret(data)
		return err
	}
	must(t, fromSecret(nil))
	for _, setting := range []string{URLSetting, CASetting} {
		wantError(t, fromSecret(map[string]string{setting: t.TempDir()}), setting, "in a cluster")
	}
}
