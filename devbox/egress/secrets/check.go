package secrets

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"devgate/internal/store"
)

// CheckState returns an error if Open would, or if the key in dir does not open every stored secret. It makes nothing.
// state is nil before the first start.
func CheckState(ctx context.Context, dir string, state *store.Store) error {
	var problems []error
	if path := filepath.Join(dir, authorityFile); exists(path) {
		_, err := openAuthority(path)
		problems = append(problems, err)
	}
	v, path := &Vault{}, filepath.Join(dir, keyFile)
	if exists(path) {
		if err := v.openKey(path); err != nil {
			return errors.Join(append(problems, err)...)
		}
	}
	if state == nil {
		return errors.Join(problems...)
	}
	owners, _ := state.Owners(ctx) // a damaged store is for its own check
	shut := 0
	for owner := range owners {
		own, _ := state.Secrets(ctx, owner)
		for _, secret := range own {
			if v.cipher == nil {
				shut++
			} else if _, err := v.cipher.Open(nil, nil, secret.Sealed, binding(secret)); err != nil {
				shut++
			}
		}
	}
	if shut > 0 {
		problems = append(problems, fmt.Errorf("%s is gone or is not the key of %d of the stored secrets; restore it from a backup, or have them set again", path, shut))
	}
	return errors.Join(problems...)
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return !errors.Is(err, fs.ErrNotExist)
}
