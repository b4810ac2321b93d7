// Package redirect lets programs that know of no proxy reach the network from a box that has no interface. A route and
// a few nftables rules lead their connections and DNS questions to the guest, which hands them to the gateway.
//
// None of this guards anything: the gateway judges each connection, and takes no name on trust.
package redirect
