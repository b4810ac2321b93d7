package secrets

import "crypto/cipher"

// Cipher seals what the gateway leaves with others, under a key that its backups have.
func (v *Vault) Cipher() cipher.AEAD { return v.cipher }
