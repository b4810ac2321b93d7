version: "2"

linters:
  default: standard
  enable:
    - bodyclose
    - copyloopvar
    - depguard
    - durationcheck
    - errname
    - errorlint
    - gocheckcompilerdirectives
    - gochecknoinits
    - gocritic
    - godox
    - intrange
    - makezero
    - misspell
    - nilnesserr
    - nolintlint
    - predeclared
    - reassign
    - revive
    - rowserrcheck
    - sloglint
    - unconvert
    - unparam
    - usestdlibvars
    - wastedassign
  settings:
    # The imports of docs/architecture.md. The longer of an allow and a deny counts, and $ ends a whole path.
    depguard:
      rules:
        guest-main:
          list-mode: lax
          files:
            - "${base-path}/cmd/devgate-guest/**"
            - "!$test"
          allow: [devgate/internal/guest$]
          deny:
            - {pkg: devgate/, desc: "see the packages in docs/architecture.md"}
        gateway:
          list-mode: lax
          files:
            - "${base-path}/gateway/**"
            - "!$test"
          allow: [devgate/gateway/internal/, devgate/agent$, devgate/devbox$, devgate/devbox/snapshot$, devgate/keys$, devgate/internal/]
          deny:
            - {pkg: devgate/, desc: "see the packages in docs/architecture.md"}
        agent:
          list-mode: lax
          files:
            - "${base-path}/agent/**"
            - "!$test"
          allow: [devgate/agent/internal/, devgate/devbox$, devgate/devbox/snapshot$, devgate/internal/]
          deny:
            - {pkg: devgate/, desc: "see the packages in docs/architecture.md"}
        devbox:
          list-mode: lax
          files:
            - "${base-path}/devbox/**"
            - "${base-path}/internal/backendtest/**"
            - "!$test"
          allow: [devgate/devbox$, devgate/internal/]
          deny:
            - {pkg: devgate/, desc: "see the packages in docs/architecture.md"}
        guest:
          list-mode: lax
          files:
            - "${base-path}/internal/guest/**"
            - "!$test"
          allow: [devgate/sftpfs$, devgate/internal/]
          deny:
            - {pkg: devgate/, desc: "see the packages in docs/architecture.md"}
        leaves:
          list-mode: lax
          files:
            - "${base-path}/internal/**"
            - "${base-path}/keys/**"
            - "${base-path}/sftpfs/**"
            - "!${base-path}/internal/backendtest/**"
            - "!${base-path}/internal/guest/**"
            - "!$test"
          allow: [devgate/internal/]
          deny:
            - {pkg: devgate/, desc: "see the packages in docs/architecture.md"}
        guest-code:
          list-mode: lax
          files:
            - "$all"
            - "!${base-path}/cmd/**"
            - "!$test"
          deny:
            - {pkg: devgate/internal/guest$, desc: "the gateway reaches a guest through internal/wire"}
        docker-sdk:
          list-mode: lax
          files:
            - "$all"
            - "!${base-path}/devbox/docker/**"
            - "!$test"
          deny:
            - {pkg: github.com/docker/, desc: "only devbox/docker knows Docker"}
            - {pkg: github.com/containerd/, desc: "only devbox/docker knows Docker"}
        kubernetes-sdk:
          list-mode: lax
          files:
            - "$all"
            - "!${base-path}/devbox/kubernetes/**"
            - "!$test"
          deny:
            - {pkg: k8s.io/, desc: "only devbox/kubernetes knows Kubernetes"}
            - {pkg: sigs.k8s.io/, desc: "only devbox/kubernetes knows Kubernetes"}
        model-sdk:
          list-mode: lax
          files:
            - "$all"
            - "!${base-path}/internal/model/**"
            - "!$test"
          deny:
            - {pkg: github.com/openai/, desc: "only internal/model speaks to models"}
        ssh:
          list-mode: lax
          files:
            - "$all"
            - "!${base-path}/cmd/devgate/*"
            - "!${base-path}/gateway/*"
            - "!${base-path}/keys/*"
            - "!${base-path}/devbox/remote/*"
            - "!$test"
          deny:
            - {pkg: golang.org/x/crypto/ssh, desc: "only the server, the keys and the ssh backend know SSH"}
            - {pkg: github.com/gliderlabs/, desc: "only the server knows SSH"}
    errcheck:
      # A write to a user's terminal or channel has nobody to report its failure to.
      exclude-functions:
        - fmt.Fprint
        - fmt.Fprintf
        - fmt.Fprintln
    nolintlint:
      require-explanation: true
      require-specific: true
  exclusions:
    presets:
      - std-error-handling

formatters:
  enable:
    - gofmt
    - goimports
  settings:
    goimports:
      local-prefixes:
        - devgate

issues:
  max-issues-per-linter: 0
  max-same-issues: 0
