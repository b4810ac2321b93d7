package audit

import (
	"strings"
	"testing"
)

func TestCredentialsAreLeftOutAndCommandsAreNot(t *testing.T) {
	const value = "hush-0123456789_abcdefgh"
	for _, want := range []string{
		"git clone https://me:…@host/a https://…@host/b ssh://git@host:22/c",
		"GH_TOKEN=… AWS_SECRET_ACCESS_KEY='…' make X=1 --password=…;id",
		`{"cmd":"API_KEY=\"…\" curl -H 'Authorization: Bearer …' -H 'X-Api-Key: …' host/?access_token=…&page=2"}`,
		"TOKEN=$(id) SECRET=`id` curl http://host:80/a",
	} {
		if got := withoutCredentials(strings.ReplaceAll(want, "…", value)); got != want {
			t.Errorf("got %s, want %s", got, want)
		}
	}
}
