state_dir: state
authorized_keys: authorized_keys
drain_timeout: 0
backends:
  local: {isolation: bubblewrap}
templates:
  default:
    backend: local
    warm: 0
    env: {FROM_TEMPLATE: "1.10"}
    network: {mode: proxy, allow: [private.localhost]}
    workspace:
      README: {content: "laid out\n"}
agents:
  default: {memory: true}
  careful: {approve: [exec_command]}
