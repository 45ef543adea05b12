import com.fasterxml.jackson.databind.JsonNode;
import java.io.ByteArrayOutputStream;
import java.io.PrintStream;
import java.nio.charset.StandardCharsets;
import java.util.List;
import java.util.Properties;
import org.apache.pulsar.admin.cli.PulsarAdminTool;

/** The driver, with pulsar-admin too. Its commands share this JVM, which saves seconds on each. */
public class ToolDriver extends Driver {
    public static void main(String[] arguments) throws Exception {
        new ToolDriver().serve();
    }

    /** Answers whether the command succeeded, and all that it printed. */
    @Override
    Object administer(JsonNode order) throws Exception {
        var printed = new ByteArrayOutputStream();
        PrintStream out = System.out, err = System.err;
        try (var both = new PrintStream(printed, true, StandardCharsets.UTF_8)) {
            System.setOut(both);
            System.setErr(both);
            boolean succeeded = new Tool().succeeds(strings(order.get("words")));
            return List.of(succeeded, printed.toString(StandardCharsets.UTF_8));
        } finally {
            System.setOut(out);
            System.setErr(err);
        }
    }

    static class Tool extends PulsarAdminTool {
        Tool() throws Exception {
            super(new Properties());
        }

        boolean succeeds(List<String> words) {
            return run(words.toArray(String[]::new));
        }
    }
}
