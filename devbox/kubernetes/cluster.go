package kubernetes

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/url"
	"os"
	"strings"
	"sync"
	"time"

	authorization "k8s.io/api/authorization/v1"
	core "k8s.io/api/core/v1"
	networking "k8s.io/api/networking/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"
	"k8s.io/klog/v2"

	"devgate/internal/printable"
)

// The API's names for the kinds of object.
const (
	pods     = "pods"
	claims   = "persistentvolumeclaims"
	events   = "events"
	policies = "networkpolicies"
)

// requestTimeout bounds every request but watches and streams.
const requestTimeout = 30 * time.Second

// cluster is a namespace of an API server. It has a client for each group in use, because client-go's clientset
// would bring in all of Kubernetes's types.
type cluster struct {
	config    *rest.Config
	namespace string
	// inside means that the gateway is a pod of this cluster.
	inside                          bool
	core, networking, authorization *rest.RESTClient
}

// silenceLibrary keeps client-go from writing to stderr. What matters comes back as errors.
var silenceLibrary = sync.OnceFunc(func() { klog.SetSlogLogger(slog.New(slog.DiscardHandler)) })

// cluster reads the kubeconfig, unless that has succeeded before.
func (b *Backend) cluster() (*cluster, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.connected != nil {
		return b.connected, nil
	}
	silenceLibrary()
	settings := b.config.Settings
	rules := clientcmd.NewDefaultClientConfigLoadingRules()
	rules.ExplicitPath, rules.MigrationRules = settings.Kubeconfig, nil
	// Where it finds no file, this takes the pod's service account.
	loader := clientcmd.NewNonInteractiveDeferredLoadingClientConfig(rules, &clientcmd.ConfigOverrides{CurrentContext: settings.Context})
	c := &cluster{}
	config, err := loader.ClientConfig()
	if err == nil {
		c.namespace, _, err = loader.Namespace()
	}
	if err == nil {
		err = c.open(config)
	}
	if clientcmd.IsEmptyConfig(err) {
		err = errors.New("there is no kubeconfig that names a cluster, and the gateway has no pod's service account")
	}
	if err != nil {
		return nil, fmt.Errorf("%w; set backends.%s.kubeconfig and context to ones that kubectl can use", err, b.config.Name)
	}
	c.namespace = cmp.Or(settings.Namespace, c.namespace)
	service := os.Getenv("KUBERNETES_SERVICE_HOST")
	if server, err := url.Parse(config.Host); err == nil {
		c.inside = service != "" && server.Hostname() == service
	}
	b.connected = c
	return c, nil
}

func (c *cluster) open(config *rest.Config) error {
	scheme := runtime.NewScheme()
	if err := errors.Join(core.AddToScheme(scheme), networking.AddToScheme(scheme), authorization.AddToScheme(scheme)); err != nil {
		return err
	}
	config.NegotiatedSerializer = serializer.NewCodecFactory(scheme).WithoutConversion()
	// The server shares itself out. The client's own limit would have ten first logins queue for seconds.
	config.QPS = -1
	config.UserAgent, config.WarningHandler = "devgate", rest.NoWarnings{}
	c.config = config
	transport, err := rest.HTTPClientFor(config)
	open := func(path string, group schema.GroupVersion) (client *rest.RESTClient) {
		if err == nil {
			own := *config
			own.APIPath, own.GroupVersion = path, &group
			client, err = rest.RESTClientForConfigAndClient(&own, transport)
		}
		return client
	}
	c.core = open("/api", core.SchemeGroupVersion)
	c.networking = open("/apis", networking.SchemeGroupVersion)
	c.authorization = open("/apis", authorization.SchemeGroupVersion)
	return err
}

// on aims a request at a kind of object in the namespace.
func (c *cluster) on(request *rest.Request, kind string) *rest.Request {
	return request.Namespace(c.namespace).Resource(kind).Timeout(requestTimeout)
}

// get returns nil for an object that does not exist.
func get[T any, P interface {
	*T
	runtime.Object
}](ctx context.Context, c *cluster, kind, name string) (P, error) {
	object := P(new(T))
	if err := c.on(c.core.Get(), kind).Name(name).Do(ctx).Into(object); err != nil {
		return nil, c.explain("look for the box", ignoreMissing(err))
	}
	return object, nil
}

func (c *cluster) list(ctx context.Context, kind, selector string, into runtime.Object) error {
	return c.explain("list "+kind, c.on(c.core.Get(), kind).Param("labelSelector", selector).Do(ctx).Into(into))
}

func ignoreMissing(err error) error {
	if apierrors.IsNotFound(err) {
		return nil
	}
	return err
}

// explain turns the error of a request into one for users.
func (c *cluster) explain(doing string, err error) error {
	if err == nil || errors.Is(err, context.Canceled) {
		return err
	}
	said, advice := quoted(err.Error()), ""
	if failed, ok := errors.AsType[*url.Error](err); ok {
		return fmt.Errorf("the cluster at %s does not answer (%s); try again when it is back, or have its address in the kubeconfig checked", c.config.Host, quoted(failed.Err.Error()))
	}
	switch {
	case apierrors.IsUnauthorized(err):
		return fmt.Errorf("the cluster at %s does not accept the gateway's credentials; renew those in its kubeconfig, and restart it", c.config.Host)
	case apierrors.IsForbidden(err) && strings.Contains(said, "exceeded quota"):
		advice = "; stop or remove a box, or have the quota raised"
	case apierrors.IsForbidden(err) && strings.Contains(said, "failed quota"):
		advice = "; give the template resources.cpus and resources.memory"
	case apierrors.IsForbidden(err) && strings.Contains(said, "in API group"):
		advice = "; " + grantRights
	}
	return fmt.Errorf("cannot %s: %s%s", doing, said, advice)
}

// quoted makes the cluster's words, some of which a box can choose, fit to show.
func quoted(text string) string {
	return fmt.Sprintf("%.1000s", printable.Log(printable.Line(strings.TrimRight(text, ". \n"))))
}
