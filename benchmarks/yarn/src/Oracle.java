package org.apache.hadoop.yarn.server.resourcemanager.scheduler.fair;

import static java.nio.charset.StandardCharsets.UTF_8;

import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.ObjectMapper;
import com.fasterxml.jackson.databind.node.ObjectNode;
import java.io.BufferedReader;
import java.io.IOException;
import java.io.InputStreamReader;
import java.io.PrintStream;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.IdentityHashMap;
import java.util.List;
import java.util.Locale;
import java.util.Map;
import java.util.TreeMap;
import java.util.TreeSet;
import org.apache.hadoop.conf.Configuration;
import org.apache.hadoop.security.authorize.AccessControlList;
import org.apache.hadoop.service.ServiceStateException;
import org.apache.hadoop.yarn.api.records.Resource;
import org.apache.hadoop.yarn.exceptions.SchedulerInvalidResourceRequestException;
import org.apache.hadoop.yarn.exceptions.YarnException;
import org.apache.hadoop.yarn.security.AccessType;
import org.apache.log4j.Level;
import org.apache.log4j.LogManager;

/** Reads cases as JSON Lines and prints YARN's answer to each. README.md has the formats. */
public final class Oracle {
  private static final ObjectMapper JSON = new ObjectMapper();

  public static void main(String[] args) throws IOException {
    LogManager.getLoggerRepository().setThreshold(Level.OFF);
    Locale.setDefault(Locale.ROOT);
    BufferedReader in = new BufferedReader(new InputStreamReader(System.in, UTF_8));
    PrintStream out = new PrintStream(System.out, true, UTF_8);
    Path file = Files.createTempFile("fair-scheduler", ".xml");
    file.toFile().deleteOnExit();
    Configuration conf = Cluster.settings(file);
    for (String line; (line = in.readLine()) != null; ) {
      if (!line.isBlank()) {
        JsonNode question = JSON.readTree(line);
        Files.writeString(file, question.required("xml").asText());
        out.println(answer(question, conf));
      }
    }
  }

  private static ObjectNode answer(JsonNode question, Configuration conf) throws IOException {
    ObjectNode answer = JSON.createObjectNode().set("id", question.required("id"));
    Cluster cluster;
    try {
      cluster = new Cluster(conf);
    } catch (ServiceStateException e) {
      return answer.put("error", causes(e.getCause().getCause()));
    }
    try (cluster) {
      for (JsonNode nodes : question.path("nodes")) {
        for (int i = 0; i < nodes.required("count").asInt(); i++) {
          cluster.addNode(size(nodes));
        }
      }
      ObjectNode queues = answer.putObject("queues");
      ObjectNode apps = answer.putObject("apps");
      Map<FSAppAttempt, ObjectNode> accepted = new IdentityHashMap<>();
      for (JsonNode app : question.path("apps")) {
        ObjectNode result = apps.putObject(app.required("name").asText());
        FSAppAttempt attempt = submit(cluster, app, result);
        if (attempt != null) {
          accepted.put(attempt, result);
        }
      }

      do {
        cluster.scheduler.update();
      } while (cluster.heartbeat() > 0);

      accepted.forEach(Oracle::describeApp);
      Map<String, FSQueue> byName = new TreeMap<>();
      cluster.scheduler.getQueueManager().getQueues().forEach(q -> byName.put(q.getName(), q));
      byName.forEach((name, q) -> describeQueue(cluster.scheduler, q, queues.putObject(name)));
      return answer;
    }
  }

  /** Submits the app and its ask, and notes any refusal. Returns null if the app is refused. */
  private static FSAppAttempt submit(Cluster cluster, JsonNode app, ObjectNode result) {
    List<String> groups = new ArrayList<>();
    app.path("groups").forEach(group -> groups.add(group.asText()));
    String queue = app.path("queue").textValue();
    FSAppAttempt attempt;
    try {
      attempt = cluster.submit(app.required("user").asText(), groups, queue);
    } catch (YarnException e) {
      result.put("refused", reason(e.getMessage())).put("message", e.getMessage());
      return null;
    } catch (InvalidQueueNameException e) {
      // YARN lets this escape from the scheduler's event handler instead of rejecting the app.
      result.put("refused", "illegal_name").put("message", e.getMessage());
      return null;
    }
    try {
      cluster.ask(attempt, size(app), app.required("count").asInt());
    } catch (YarnException e) {
      result.put("ask_refused", "max_allocation").put("message", e.getMessage());
    } catch (SchedulerInvalidResourceRequestException e) {
      result.put("ask_refused", "zero_max").put("message", e.getMessage());
    }
    return attempt;
  }

  private static String reason(String message) {
    if (message.contains("does not have permission")) {
      return "acl";
    }
    return message.contains("is not a leaf queue") ? "not_leaf" : "placement";
  }

  private static void describeApp(FSAppAttempt app, ObjectNode out) {
    out.put("queue", app.getQueueName());
    out.put("runnable", app.getQueue().isRunnableApp(app));
    out.set("share", json(app.getFairShare()));
    out.put("containers", app.getLiveContainers().size());
  }

  private static void describeQueue(FairScheduler scheduler, FSQueue queue, ObjectNode out) {
    ConfigurableResource childMax = queue.getMaxChildQueueResource();
    AllocationConfiguration file = scheduler.getAllocationConfiguration();
    var acls = file.getQueueAcls().getOrDefault(queue.getName(), Map.of());
    out.put("leaf", queue instanceof FSLeafQueue);
    out.put("dynamic", queue.isDynamic());
    out.put("weight", queue.getWeight());
    out.put("policy", queue.getPolicy().getName().toLowerCase(Locale.ROOT));
    out.set("min", json(queue.getMinShare()));
    out.set("max", json(queue.getMaxShare()));
    out.set(
        "child_max",
        childMax == null ? null : json(childMax.getResource(scheduler.getClusterResource())));
    out.set("max_allocation", json(queue.getMaximumContainerAllocation()));
    out.put("max_running_apps", limit(queue.getMaxRunningApps(), Integer.MAX_VALUE));
    out.put("min_share_timeout_ms", limit(queue.getMinSharePreemptionTimeout(), Long.MAX_VALUE));
    out.put("fair_share_timeout_ms", limit(queue.getFairSharePreemptionTimeout(), Long.MAX_VALUE));
    out.put("fair_share_threshold", queue.getFairSharePreemptionThreshold());
    out.put("preemptable", queue.isPreemptable());
    out.set("acl_submit", json(acls.get(AccessType.SUBMIT_APP)));
    out.set("acl_administer", json(acls.get(AccessType.ADMINISTER_QUEUE)));
    out.set("steady_share", json(queue.getSteadyFairShare()));
    out.set("share", json(queue.getFairShare()));
    out.set("demand", json(queue.getDemand()));
    out.set("usage", json(queue.getResourceUsage()));
  }

  private static Resource size(JsonNode node) {
    return Resource.newInstance(
        node.required("memory_mb").asLong(), node.required("vcores").asInt());
  }

  private static JsonNode json(Resource resource) {
    return JSON.createObjectNode()
        .put("memory_mb", limit(resource.getMemorySize(), Long.MAX_VALUE))
        .put("vcores", limit(resource.getVirtualCores(), Integer.MAX_VALUE));
  }

  private static JsonNode json(AccessControlList acl) {
    if (acl == null) {
      return null;
    }
    return JSON.createObjectNode()
        .put("everyone", acl.isAllAllowed())
        .putPOJO("users", new TreeSet<>(acl.getUsers()))
        .putPOJO("groups", new TreeSet<>(acl.getGroups()));
  }

  private static Long limit(long value, long unlimited) {
    return value == unlimited ? null : value;
  }

  private static String causes(Throwable error) {
    String text = error.getClass().getSimpleName() + ": " + error.getMessage();
    return error.getCause() == null ? text : text + "\n" + causes(error.getCause());
  }
}
