package kubernetes

import (
	"context"
	"fmt"
	"runtime"
	"slices"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"
	authorization "k8s.io/api/authorization/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
)

const grantRights = "bind the gateway's account to the role in deploy/kubernetes/rbac.yaml"

// rights are all that the backend uses. An exec is a get over WebSocket, and a create over SPDY.
var rights = []struct{ group, resource, verbs string }{
	{"", pods, "get list watch create delete"},
	{"", pods + "/exec", "get create"},
	{"", claims, "get list create patch delete"},
	{"", events, "watch"},
	{"networking.k8s.io", policies, "create patch"},
}

// Ready implements devbox.Backend. It names the rights that the gateway lacks, and settings that name nothing.
func (b *Backend) Ready(ctx context.Context) error {
	c, err := b.cluster()
	if err != nil {
		return err
	}
	b.mu.Lock()
	recent := time.Since(b.checked) < time.Minute
	b.mu.Unlock()
	if recent { // a health check asks every few seconds
		return c.explain("reach the cluster", c.on(c.core.Get(), claims).Param("limit", "1").Do(ctx).Error())
	}
	if err := b.checkNames(ctx, c); err != nil {
		return err
	}
	if err := c.checkRights(ctx); err != nil {
		return err
	}
	if _, err := b.config.Guests(runtime.GOARCH, true); err != nil {
		return err
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	b.checked = time.Now()
	return nil
}

// checkNames needs rights beyond the namespace, and without them finds nothing wrong.
func (b *Backend) checkNames(ctx context.Context, c *cluster) error {
	for _, setting := range []struct{ key, path, name string }{
		{"namespace", "/api/v1/namespaces", c.namespace},
		{"storage_class", "/apis/storage.k8s.io/v1/storageclasses", b.config.Settings.StorageClass},
		{"runtime_class", "/apis/node.k8s.io/v1/runtimeclasses", b.config.Settings.RuntimeClass},
	} {
		if setting.name == "" {
			continue
		}
		switch err := c.core.Get().AbsPath(setting.path, setting.name).Timeout(requestTimeout).Do(ctx).Error(); {
		case apierrors.IsNotFound(err):
			return fmt.Errorf("the cluster has no %s %q; make it, or correct backends.%s.%s",
				strings.ReplaceAll(setting.key, "_", " "), setting.name, b.config.Name, setting.key)
		case err != nil && !apierrors.IsForbidden(err):
			return c.explain("reach the cluster", err)
		}
	}
	return nil
}

func (c *cluster) checkRights(ctx context.Context) error {
	missing := make([]string, len(rights))
	var group errgroup.Group
	for i, right := range rights {
		group.Go(func() error {
			resource, subresource, _ := strings.Cut(right.resource, "/")
			var denied []string
			for verb := range strings.FieldsSeq(right.verbs) {
				review := &authorization.SelfSubjectAccessReview{}
				review.Spec.ResourceAttributes = &authorization.ResourceAttributes{
					Namespace: c.namespace, Verb: verb, Group: right.group, Resource: resource, Subresource: subresource,
				}
				request := c.authorization.Post().Resource("selfsubjectaccessreviews").Timeout(requestTimeout)
				if err := request.Body(review).Do(ctx).Into(review); err != nil {
					return c.explain("ask for the gateway's rights", err)
				}
				if !review.Status.Allowed {
					denied = append(denied, verb)
					missing[i] = fmt.Sprintf("%s (%s)", right.resource, strings.Join(denied, ", "))
				}
			}
			return nil
		})
	}
	if err := group.Wait(); err != nil {
		return err
	}
	if missing = slices.DeleteFunc(missing, func(text string) bool { return text == "" }); len(missing) > 0 {
		return fmt.Errorf("in the namespace %s the gateway lacks rights to %s; %s", c.namespace, strings.Join(missing, ", "), grantRights)
	}
	return nil
}
