package main

import (
	"github.com/apache/pulsar-client-go/pulsaradmin"
	"github.com/apache/pulsar-client-go/pulsaradmin/pkg/utils"
)

// administer uses the library that pulsarctl is built on.
func administer(o order) any {
	admin := must(pulsaradmin.NewClient(&pulsaradmin.Config{
		WebServiceURL: o.URL, TokenFile: login.Token,
		TLSTrustCertsFilePath: login.CA, TLSEnableHostnameVerification: true,
	}))
	tenant := utils.TenantData{Name: o.Name, AdminRoles: o.Roles, AllowedClusters: o.Clusters}
	switch o.Do {
	case "create_tenant":
		return must[any](nil, admin.Tenants().Create(tenant))
	case "update_tenant":
		return must[any](nil, admin.Tenants().Update(tenant))
	case "admin_roles":
		return must(admin.Tenants().Get(o.Name)).AdminRoles
	case "create_namespace":
		return must[any](nil, admin.Namespaces().CreateNamespace(o.Name))
	case "set_clusters":
		return must[any](nil, admin.Namespaces().SetNamespaceReplicationClusters(o.Name, o.Clusters))
	case "get_clusters":
		return must(admin.Namespaces().GetNamespaceReplicationClusters(o.Name))
	case "link_backlogs":
		backlogs := map[string]int64{}
		for cluster, link := range must(admin.Topics().GetStats(*must(utils.GetTopicName(o.Name)))).Replication {
			backlogs[cluster] = link.ReplicationBacklog
		}
		return backlogs
	case "survey":
		return survey(admin, o.Name)
	}
	panic("no such order: " + o.Do)
}
