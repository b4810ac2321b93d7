package kubernetes

import (
	"context"
	"encoding/json"
	"io"

	networking "k8s.io/api/networking/v1"
	meta "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/intstr"

	"devgate/devbox"
	"devgate/internal/config"
)

// The values of networkLabel, each of which has a NetworkPolicy.
const (
	// An open pod takes only the gateway's call.
	open = "open"
	// An isolated pod also makes none.
	isolated = "isolated"
	// A probe and the gateway's other pods may call each other, as far as its own policy goes.
	probe = "probe"
)

// gatewayPods selects the pods that may call a guest, which then asks for its token.
var gatewayPods = map[string]string{"app.kubernetes.io/name": "devgate"}

func networkOf(template config.Template) string {
	if template.Network.Isolated() {
		return isolated
	}
	return open
}

func (b *Backend) trusts() bool { return b.config.Settings.NetworkPolicy == "trust" }

// guardNetwork puts a box's policy in place before its pod exists, and refuses a mode that would not hold.
func (b *Backend) guardNetwork(ctx context.Context, c *cluster, spec devbox.Spec, progress io.Writer) error {
	network := networkOf(spec.Template)
	// A reader runs nothing but the guest.
	if err := b.applyPolicy(ctx, c, network); err != nil || network == open || b.trusts() || spec.Reader {
		return err
	}
	return b.checkEnforcement(ctx, c, spec, progress)
}

// applyPolicy makes a policy, or puts it back as it should be. None is ever deleted: a pod may be about to start under it.
func (b *Backend) applyPolicy(ctx context.Context, c *cluster, network string) error {
	link := []networking.NetworkPolicyPort{{Port: new(intstr.FromInt32(linkPort))}}
	rules := networking.NetworkPolicySpec{
		PodSelector: meta.LabelSelector{MatchLabels: b.labels(networkLabel, network)},
		PolicyTypes: []networking.PolicyType{networking.PolicyTypeIngress, networking.PolicyTypeEgress},
	}
	if b.callsPods(c) {
		gateways := networking.NetworkPolicyPeer{NamespaceSelector: &meta.LabelSelector{}, PodSelector: &meta.LabelSelector{MatchLabels: gatewayPods}}
		rules.Ingress = []networking.NetworkPolicyIngressRule{{From: []networking.NetworkPolicyPeer{gateways}, Ports: link}}
	}
	switch network {
	case open:
		// With no rule of ours, the operator's own policies can narrow what a box reaches.
		rules.PolicyTypes = rules.PolicyTypes[:1]
	case probe:
		ours := []networking.NetworkPolicyPeer{{PodSelector: &meta.LabelSelector{MatchLabels: b.labels()}}}
		rules.Ingress = []networking.NetworkPolicyIngressRule{{From: ours, Ports: link}}
		rules.Egress = []networking.NetworkPolicyEgressRule{{To: ours, Ports: link}}
	}
	body, err := json.Marshal(networking.NetworkPolicy{
		TypeMeta:   meta.TypeMeta{APIVersion: networking.SchemeGroupVersion.String(), Kind: "NetworkPolicy"},
		ObjectMeta: meta.ObjectMeta{Name: b.sharedName(network), Labels: b.labels()}, Spec: rules,
	})
	if err == nil {
		err = c.on(c.networking.Patch(types.ApplyPatchType), policies).Name(b.sharedName(network)).
			Param("fieldManager", "devgate").Param("force", "true").Body(body).Do(ctx).Error()
	}
	return c.explain("make the box's NetworkPolicy", err)
}
