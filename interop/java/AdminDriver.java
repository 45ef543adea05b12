import com.fasterxml.jackson.databind.JsonNode;
import java.util.HashMap;
import java.util.Set;
import org.apache.pulsar.client.admin.PulsarAdmin;
import org.apache.pulsar.client.admin.PulsarAdminException;
import org.apache.pulsar.common.policies.data.TenantInfo;

/** The driver, with Pulsar's admin library too. */
public class AdminDriver extends Driver {
    public static void main(String[] arguments) throws Exception {
        new AdminDriver().serve();
    }

    @Override
    Object administer(JsonNode order) throws Exception {
        var builder = PulsarAdmin.builder().serviceHttpUrl(order.get("url").asText())
                .authentication(authentication).tlsTrustCertsFilePath(ca).enableTlsHostnameVerification(true);
        try (var admin = builder.build()) {
            return obey(admin, order);
        } catch (PulsarAdminException refusal) {
            throw new Exception(refusal.getStatusCode() + " " + refusal.getMessage(), refusal);
        }
    }

    Object obey(PulsarAdmin admin, JsonNode order) throws Exception {
        String name = order.get("name").asText();
        var clusters = Set.copyOf(Driver.strings(order.path("clusters")));
        var roles = Set.copyOf(Driver.strings(order.path("roles")));
        var tenant = TenantInfo.builder().allowedClusters(clusters).adminRoles(roles).build();
        switch (order.get("do").asText()) {
            case "create_tenant" -> admin.tenants().createTenant(name, tenant);
            case "update_tenant" -> admin.tenants().updateTenant(name, tenant);
            case "create_namespace" -> admin.namespaces().createNamespace(name);
            case "set_clusters" -> admin.namespaces().setNamespaceReplicationClusters(name, clusters, false);
            case "admin_roles" -> {
                return admin.tenants().getTenantInfo(name).getAdminRoles();
            }
            case "get_clusters" -> {
                return admin.namespaces().getNamespaceReplicationClusters(name);
            }
            case "link_backlogs" -> {
                var backlogs = new HashMap<String, Long>();
                admin.topics().getStats(name).getReplication()
                        .forEach((cluster, link) -> backlogs.put(cluster, link.getReplicationBacklog()));
                return backlogs;
            }
            case "messaging" -> {
                return new MessagingSurvey(client(order.get("broker").asText()), admin, order).run();
            }
            case "administration" -> {
                return new AdminSurvey(client(order.get("broker").asText()), admin, order).run();
            }
            default -> super.administer(order);
        }
        return null;
    }
}
