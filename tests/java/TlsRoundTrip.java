import static java.nio.charset.StandardCharsets.UTF_8;

import com.rabbitmq.client.Channel;
import com.rabbitmq.client.Connection;
import com.rabbitmq.client.ConnectionFactory;
import java.nio.file.Files;
import java.nio.file.Path;
import java.security.KeyStore;
import java.security.cert.CertificateFactory;
import java.security.cert.X509Certificate;
import java.util.concurrent.atomic.AtomicReference;
import javax.net.ssl.SSLContext;
import javax.net.ssl.SSLSocket;
import javax.net.ssl.TrustManagerFactory;

/**
 * {@code java TlsRoundTrip HOST PORT AUTHORITY.pem} sends the serial number of the node's certificate through a
 * queue over TLS, and prints it as it comes back. It is driven by tests/python/security/test_tls.py.
 */
public final class TlsRoundTrip {
    public static void main(String[] args) throws Exception {
        var socket = new AtomicReference<SSLSocket>();
        var factory = new ConnectionFactory();
        factory.setHost(args[0]);
        factory.setPort(Integer.parseInt(args[1]));
        factory.useSslProtocol(trusting(Path.of(args[2])));
        factory.setSocketConfigurator(opened -> {
            socket.set((SSLSocket) opened);
            var parameters = socket.get().getSSLParameters();
            parameters.setEndpointIdentificationAlgorithm("HTTPS");
            socket.get().setSSLParameters(parameters);
        });
        try (Connection connection = factory.newConnection(); Channel channel = connection.createChannel()) {
            var certificate = (X509Certificate) socket.get().getSession().getPeerCertificates()[0];
            String queue = channel.queueDeclare().getQueue();
            channel.confirmSelect();
            channel.basicPublish("", queue, null, certificate.getSerialNumber().toString().getBytes(UTF_8));
            channel.waitForConfirmsOrDie(30_000);
            System.out.println(new String(channel.basicGet(queue, true).getBody(), UTF_8));
        }
    }

    private static SSLContext trusting(Path authority) throws Exception {
        var store = KeyStore.getInstance(KeyStore.getDefaultType());
        store.load(null, null);
        try (var pem = Files.newInputStream(authority)) {
            store.setCertificateEntry("authority", CertificateFactory.getInstance("X.509").generateCertificate(pem));
        }
        var trust = TrustManagerFactory.getInstance(TrustManagerFactory.getDefaultAlgorithm());
        trust.init(store);
        var context = SSLContext.getInstance("TLS");
        context.init(null, trust.getTrustManagers(), null);
        return context;
    }
}
