// Package e2e tests the built program with real clients and engines. docs/developing/testing.md describes its harness.
package e2e
