package org.apache.hadoop.yarn.server.resourcemanager.scheduler.constraint;

import static java.nio.charset.StandardCharsets.UTF_8;

import com.fasterxml.jackson.databind.JsonNode;
import com.fasterxml.jackson.databind.ObjectMapper;
import com.fasterxml.jackson.databind.node.ArrayNode;
import com.fasterxml.jackson.databind.node.ObjectNode;
import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.io.PrintStream;
import java.lang.reflect.Proxy;
import java.util.ArrayList;
import java.util.HashSet;
import java.util.List;
import java.util.Locale;
import java.util.Set;
import org.apache.hadoop.net.NodeBase;
import org.apache.hadoop.yarn.api.records.ApplicationId;
import org.apache.hadoop.yarn.api.records.NodeAttribute;
import org.apache.hadoop.yarn.api.records.NodeAttributeType;
import org.apache.hadoop.yarn.api.records.NodeId;
import org.apache.hadoop.yarn.api.records.Resource;
import org.apache.hadoop.yarn.api.records.SchedulingRequest;
import org.apache.hadoop.yarn.api.resource.PlacementConstraint;
import org.apache.hadoop.yarn.api.resource.PlacementConstraints;
import org.apache.hadoop.yarn.server.resourcemanager.RMContextImpl;
import org.apache.hadoop.yarn.server.resourcemanager.rmapp.RMApp;
import org.apache.hadoop.yarn.server.resourcemanager.rmnode.RMNode;
import org.apache.hadoop.yarn.server.resourcemanager.rmnode.RMNodeImpl;
import org.apache.hadoop.yarn.server.resourcemanager.scheduler.SchedulerNode;
import org.apache.hadoop.yarn.server.resourcemanager.scheduler.fair.FSSchedulerNode;
import org.apache.hadoop.yarn.util.constraint.PlacementConstraintParseException;
import org.apache.hadoop.yarn.util.constraint.PlacementConstraintParser;
import org.apache.log4j.Level;
import org.apache.log4j.LogManager;

/** Reads constraint cases as JSON Lines, and prints the nodes on which YARN would place each. */
public final class Constraints {
  private static final ObjectMapper JSON = new ObjectMapper();

  private final RMContextImpl context = new RMContextImpl();
  private final AllocationTagsManager tags = new AllocationTagsManager(context);
  private final List<SchedulerNode> nodes = new ArrayList<>();

  public static void main(String[] args) throws Exception {
    LogManager.getLoggerRepository().setThreshold(Level.OFF);
    Locale.setDefault(Locale.ROOT);
    BufferedReader in = new BufferedReader(new InputStreamReader(System.in, UTF_8));
    PrintStream out = new PrintStream(System.out, true, UTF_8);
    for (String line; (line = in.readLine()) != null; ) {
      JsonNode question = JSON.readTree(line);
      Constraints cluster = new Constraints(question);
      ApplicationId app = ApplicationId.fromString(question.required("app").asText());
      ObjectNode answer = cluster.answer(app, question.required("text"));
      if (question.has("twin")) {
        answer.set("twin", cluster.answer(app, question.get("twin")));
      }
      out.println(answer);
    }
  }

  private Constraints(JsonNode question) {
    question.required("apps").fields().forEachRemaining(a -> addApp(a.getKey(), a.getValue()));
    question.required("nodes").forEach(this::addNode);
  }

  /** The tags manager asks an app for nothing but its tags. */
  private void addApp(String id, JsonNode appTags) {
    Object app =
        Proxy.newProxyInstance(
            RMApp.class.getClassLoader(),
            new Class<?>[] {RMApp.class},
            (proxy, method, arguments) -> {
              if (!method.getName().equals("getApplicationTags")) {
                throw new AssertionError(method);
              }
              return strings(appTags);
            });
    context.getRMApps().put(ApplicationId.fromString(id), (RMApp) app);
  }

  private void addNode(JsonNode description) {
    String host = description.required("name").asText();
    NodeId id = NodeId.newInstance(host, 1);
    NodeBase location = new NodeBase(host, "/" + description.required("rack").asText());
    RMNode node = new RMNodeImpl(id, context, host, 1, 2, location, Resource.newInstance(1, 1), "");
    context.getRMNodes().put(id, node);
    Set<NodeAttribute> attributes = new HashSet<>();
    JsonNode labels = description.required("labels");
    for (String name : (Iterable<String>) labels::fieldNames) {
      String value = labels.get(name).asText();
      attributes.add(NodeAttribute.newInstance(name, NodeAttributeType.STRING, value));
    }
    SchedulerNode scheduled = new FSSchedulerNode(node, false);
    scheduled.updateNodeAttributes(attributes);
    nodes.add(scheduled);
    for (JsonNode running : description.required("running")) {
      ApplicationId app = ApplicationId.fromString(running.required("app").asText());
      tags.addTags(id, app, strings(running.required("tags")));
    }
  }

  private ObjectNode answer(ApplicationId app, JsonNode written) throws Exception {
    ObjectNode answer = JSON.createObjectNode();
    SchedulingRequest request;
    try {
      request = SchedulingRequest.newBuilder().placementConstraintExpression(read(written)).build();
    } catch (PlacementConstraintParseException | RuntimeException e) {
      return answer.put("error", e.getClass().getSimpleName());
    }
    PlacementConstraintManager none = new MemoryPlacementConstraintManager();
    ArrayNode allowed = answer.putArray("nodes");
    try {
      for (SchedulerNode node : nodes) {
        if (PlacementConstraintsUtil.canSatisfyConstraints(app, request, node, none, tags)) {
          allowed.add(node.getNodeID().getHost());
        }
      }
    } catch (InvalidAllocationTagsQueryException e) {
      return JSON.createObjectNode().put("error", e.getClass().getSimpleName());
    }
    return answer;
  }

  /** Text, or the arguments of the Java API for what text cannot say. */
  private static PlacementConstraint read(JsonNode written)
      throws PlacementConstraintParseException {
    if (written.isTextual()) {
      return PlacementConstraintParser.parseExpression(written.asText()).build();
    }
    return PlacementConstraints.cardinality(
            written.required("scope").asText(),
            written.required("namespace").asText(),
            written.required("min").asInt(),
            written.required("max").asInt(),
            written.required("tag").asText())
        .build();
  }

  private static Set<String> strings(JsonNode array) {
    Set<String> strings = new HashSet<>();
    array.forEach(item -> strings.add(item.asText()));
    return strings;
  }
}
