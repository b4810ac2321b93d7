package e2e

import (
	"bufio"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"testing"

	"devgate/internal/testing/testrig"
)

func TestClusterGivesItsOwnReasonForAPodThatCannotStart(t *testing.T) {
	t.Parallel()
	kubeconfig := testrig.Cluster(t)
	// A quota holds for a whole namespace, so this one gets the shipped role too.
	apply(t, "{apiVersion: v1, kind: Namespace, metadata: {name: full}}")
	role := kubectl(t, "", "get", "role,rolebinding", "devgate", "--output", "yaml").ok()
	kubectl(t, strings.ReplaceAll(role, testrig.BoxNamespace, "full"), "create", "--validate=false", "--namespace", "full", "--filename", "-").ok()
	kubectl(t, "", "create", "--namespace", "full", "quota", "small", "--hard", "requests.memory=64Mi").ok()
	kubectl(t, "", "wait", "--namespace", "full", "--for", "jsonpath={.status.used}", "quota/small").ok()
	kubectl(t, "", "wait", "--namespace", "full", "--for", "create", "serviceaccount/default").ok()

	cases := []struct {
		name, backend, template string
		phrases                 []string
	}{
		{"large", "start_timeout: 8s", "resources: {memory: 100TiB}", []string{"waiting for the cluster", "2 Insufficient memory", "backends.large.start_timeout"}},
		{"nowhere", "start_timeout: 8s, node_selector: {disk: tape}", "", []string{"didn't match Pod's node affinity/selector"}},
		{"volume", "start_timeout: 8s, storage_class: tape", "", []string{`storageclass.storage.k8s.io "tape" not found`}},
		{"runtime", "runtime_class: absent", "", []string{`RuntimeClass "absent" not found`}},
		{"image", "", "image: '127.0.0.1:1/absent'", []string{"cannot pull the image 127.0.0.1:1/absent", "correct the template's image"}},
		{"quota", "namespace: full", "", []string{"exceeded quota: small", "requests.memory=128Mi"}},
		{"rights", "namespace: default", "", []string{"is forbidden", "deploy/kubernetes/rbac.yaml"}},
	}
	g := clusterGateway(t, kubeconfig)
	for _, c := range cases {
		g.configure(fmt.Sprintf("{backends: {%[1]s: {%s}}, templates: {%[1]s: {backend: %[1]s, image: %[3]s, network: {mode: open}}}}",
			c.name, clusterKeys(kubeconfig), testrig.BusyboxImage))
		g.configure(fmt.Sprintf("{backends: {%[1]s: {%s}}, templates: {%[1]s: {%[3]s}}}", c.name, c.backend, c.template))
	}
	label := g.gatewayLabel()
	g.start()
	wantPhrases(t, g.log(), "template rights cannot make boxes yet: in the namespace default the gateway lacks rights to pods (get, list, watch, create, delete), pods/exec")
	if count := strings.Count(g.log(), "cannot make boxes yet"); count != 1 {
		t.Errorf("%d templates are said not to be ready, want the one without rights", count)
	}
	agent := g.as(alice, "agent")
	var tries sync.WaitGroup
	for _, c := range cases {
		tries.Go(func() { agent.ssh("box create "+c.name+" --template "+c.name).fails(255, c.phrases...) })
	}
	tries.Wait()
	wantBoxes(agent, "")
	awaitObjects(t, label, 0, 0)
}

func TestClusterThatEnforcesNoPolicyIsRefusedTheModesThatNeedOne(t *testing.T) {
	t.Parallel()
	kubeconfig := testrig.Cluster(t)
	g := clusterGateway(t, kubeconfig, fmt.Sprintf(`{backends: {trusted: {%s, network_policy: trust}}, templates: {default: {network: null},
		none: {backend: cluster, image: %[2]s, network: {mode: none}}, trusted: {backend: trusted, image: %[2]s, network: {mode: none}}}}`,
		clusterKeys(kubeconfig), testrig.BusyboxImage))
	label := g.gatewayLabel()
	g.start()
	agent := g.as(alice, "agent")
	g.as(alice, "main").ssh("true").fails(255, "the network mode proxy needs a NetworkPolicy, and this cluster does not enforce it", "use the mode open", "backends.cluster.network_policy")
	agent.ssh("box create --template none").fails(255, "the network mode none needs a NetworkPolicy")
	awaitObjects(t, label, 0, 0)

	agent.ssh("box create --template trusted").ok()
	selector := g.showPod("default", `devgate.gateway={.metadata.labels.devgate\.gateway},devgate.backend={.metadata.labels.devgate\.backend}`)
	got := kubectl(t, "", "get", "networkpolicies", "--selector", selector, "--output", "jsonpath={.items[*].spec}").ok()
	want := fmt.Sprintf(`{"podSelector":{"matchLabels":{"devgate.backend":"trusted","devgate.gateway":%q,"devgate.network":%q}},"policyTypes":["Ingress","Egress"]}`,
		strings.TrimPrefix(label, "devgate.gateway="), g.showPod("default", `{.metadata.labels.devgate\.network}`))
	if got != want {
		t.Errorf("the box's policy is %s, want %s", got, want)
	}
}

// Routing rules stand in for a network plugin here. They show how the check judges, and nothing about the policies' rules.
func TestClusterThatCutsPodsOffPassesTheCheckUnlessItCutsAllOff(t *testing.T) {
	t.Parallel()
	kubeconfig := testrig.Cluster(t)
	site := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, "from outside") }))
	defer site.Close()
	address := strings.Replace(site.Listener.Addr().String(), "127.0.0.1", "named.localhost", 1)
	const pinned = "node_selector: {kubernetes.io/hostname: node1}"
	g := clusterGateway(t, kubeconfig, fmt.Sprintf(`{backends: {cluster: {%s}, broken: {%s, %[1]s}}, templates: {
		default: {network: {mode: proxy, allow: [%[3]q]}}, broken: {backend: broken, image: %[4]s}}}`, pinned, clusterKeys(kubeconfig), address, testrig.BusyboxImage))
	label := g.gatewayLabel()
	cutOff(t, label+",devgate.network=isolated", label+",devgate.backend=broken,devgate.network=probe")
	g.start()

	var other sync.WaitGroup
	defer other.Wait()
	agent := g.as(alice, "agent")
	other.Go(func() {
		agent.ssh("box create broken --template broken").fails(255, "cannot check", "do not reach each other")
	})
	login := g.as(alice, "main").ssh("curl -sS --noproxy '' http://" + address)
	login.prints("from outside")
	login.fails(0, "checking that the cluster enforces NetworkPolicy")
}

// cutOff has the first node drop what the selected pods send to others, from when they have an address until the test ends.
func cutOff(t *testing.T, selectors ...string) {
	t.Helper()
	const priority = 4242
	name := fmt.Sprint("plugin-", freePort())
	startNodePod(t, name, testrig.DebianImage, "/bin/sleep", "600")
	inPod := []string{"exec", "--namespace", "default", "--stdin", name, "--"}
	router := command(t, "kubectl", append(inPod, "/bin/ip", "-force", "-batch", "-")...)
	rules, err := router.StdinPipe()
	must(t, err)
	must(t, router.Start())
	t.Cleanup(func() {
		_ = rules.Close()
		_ = router.Wait() // it fails at a rule that it has already
		kubectl(t, "", append(inPod, "/bin/sh", "-c", fmt.Sprintf("while ip rule delete priority %d; do :; done", priority))...).ok()
	})
	for _, selector := range selectors {
		watch := command(t, "kubectl", "get", "pods", "--namespace", testrig.BoxNamespace, "--selector", selector, "--watch", "--output", `jsonpath={.status.podIP}{"\n"}`)
		addresses, err := watch.StdoutPipe()
		must(t, err)
		must(t, watch.Start())
		t.Cleanup(func() { _, _ = watch.Process.Kill(), watch.Wait() })
		go func() {
			for lines := bufio.NewScanner(addresses); lines.Scan(); {
				if address := lines.Text(); address != "" {
					fmt.Fprintf(rules, "rule add priority %d from %s blackhole\n", priority, address)
				}
			}
		}()
	}
}
