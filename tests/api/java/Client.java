import java.net.URI;
import java.net.http.HttpClient;
import java.net.http.HttpRequest;
import java.net.http.HttpResponse;
import java.nio.file.Path;

/** Trains and predicts with Java's default client, which offers HTTP/2. Arguments: URL, key, and the two bodies. */
public class Client {
    static final HttpClient client = HttpClient.newHttpClient();

    public static void main(String[] args) throws Exception {
        URI server = URI.create(args[0]);
        var queued = send(server.resolve("/train"), args[1], Path.of(args[2]));
        URI job = server.resolve(queued.headers().firstValue("Location").orElseThrow());
        while (send(job, args[1], null).body().matches(".*\"state\":\"(queued|running)\".*")) {
            Thread.sleep(100);
        }
        System.out.println(send(server.resolve("/predict"), args[1], Path.of(args[3])).body());
    }

    static HttpResponse<String> send(URI address, String key, Path body) throws Exception {
        var request = HttpRequest.newBuilder(address).header("Authorization", "Bearer " + key);
        if (body != null) {
            request.header("Content-Type", "application/json").POST(HttpRequest.BodyPublishers.ofFile(body));
        }
        var response = client.send(request.build(), HttpResponse.BodyHandlers.ofString());
        if (response.statusCode() >= 300) {
            throw new IllegalStateException(response.body());
        }
        return response;
    }
}
