import io.netty.bootstrap.ServerBootstrap;
import io.netty.buffer.Unpooled;
import io.netty.channel.Channel;
import io.netty.channel.ChannelFuture;
import io.netty.channel.ChannelHandlerContext;
import io.netty.channel.ChannelInboundHandlerAdapter;
import io.netty.channel.ChannelOption;
import io.netty.channel.EventLoopGroup;
import io.netty.handler.codec.PrematureChannelClosureException;
import io.netty.handler.codec.http.DefaultFullHttpResponse;
import io.netty.handler.codec.http.FullHttpRequest;
import io.netty.handler.codec.http.HttpContent;
import io.netty.handler.codec.http.HttpMethod;
import io.netty.handler.codec.http.HttpResponseStatus;
import io.netty.handler.codec.http.LastHttpContent;
import java.io.IOException;
import java.util.LinkedHashMap;
import java.util.Locale;
import java.util.Map;
import org.apache.commons.cli.DefaultParser;
import org.pytorch.serve.ModelServer;
import org.pytorch.serve.ServerInitializer;
import org.pytorch.serve.metrics.MetricCache;
import org.pytorch.serve.servingsdk.impl.PluginsManager;
import org.pytorch.serve.util.ConfigManager;
import org.pytorch.serve.util.Connector;
import org.pytorch.serve.util.ConnectorType;
import org.pytorch.serve.util.TokenAuthorization;
import org.pytorch.serve.wlm.Workers;

/**
 * TorchServe with its ranking port alone. No setting of its own closes the management and gRPC ports, bounds the
 * memory of uploads, or takes an IPv6 address. torchserve.py has this compiled.
 */
public class Front extends ModelServer {
    private static final int CORES_A_THREAD = 4; // one thread passes requests on for the workers of so many cores

    Front(ConfigManager configuration) {
        super(configuration);
    }

    public static void main(String[] words) {
        try {
            var options = new DefaultParser().parse(ConfigManager.Arguments.getOptions(), words);
            ConfigManager.init(new ConfigManager.Arguments(options));
            int cores = Runtime.getRuntime().availableProcessors(); // heeds a container's quota
            ConfigManager.getInstance().setProperty("netty_client_threads", "" + Math.ceilDiv(cores, CORES_A_THREAD));
            TokenAuthorization.init();
            PluginsManager.getInstance().initialize();
            MetricCache.init();
            new Front(ConfigManager.getInstance()).startAndWait();
        } catch (Throwable error) {
            error.printStackTrace();
        }
        System.exit(1); // the workers' threads would keep it alive
    }

    @Override
    public void startGRPCServers() {}

    @Override
    public ChannelFuture initializeServer(
            Connector connector, EventLoopGroup acceptors, EventLoopGroup readers, ConnectorType type)
            throws InterruptedException {
        if (type != ConnectorType.INFERENCE_CONNECTOR) {
            return null; // only the first port's future is waited for
        }
        EventLoopGroup threads; // callers get the workers' threads, so that a request can stay on one
        try {
            threads = new Workers("slatewise.mar").start(Integer.getInteger("slatewise.workers"));
        } catch (Exception error) {
            throw new IllegalStateException(error);
        }
        var pipeline = new ServerInitializer(null, type) {
            @Override
            public void initChannel(Channel channel) {
                super.initChannel(channel);
                channel.pipeline().addBefore("aggregator", "uploads", new Uploads());
                channel.pipeline().addAfter("aggregator", "methods", new OnlyPost());
                channel.pipeline().addAfter("methods", "forms", new EmptiedForms());
                channel.pipeline().addAfter("forms", "hang-ups", new QuietHangUps());
            }
        };
        return new ServerBootstrap()
                .group(acceptors, threads)
                .channel(connector.getServerChannel())
                .option(ChannelOption.SO_BACKLOG, 1024)
                .childOption(ChannelOption.SO_KEEPALIVE, true)
                .childHandler(pipeline)
                .bind(System.getProperty("slatewise.host"), Integer.getInteger("slatewise.port"))
                .sync()
                .channel()
                .closeFuture();
    }

    /** TorchServe would rank for any method, and its handlers are not told which it was. */
    static class OnlyPost extends ChannelInboundHandlerAdapter {
        private static final byte[] REFUSAL =
                "{\"code\":405,\"type\":\"InvalidRequest\",\"message\":\"method: send POST\"}".getBytes();

        @Override
        public void channelRead(ChannelHandlerContext context, Object message) {
            if (message instanceof FullHttpRequest request
                    && !request.method().equals(HttpMethod.POST)
                    && request.uri().startsWith("/predictions/")) {
                var response = new DefaultFullHttpResponse(
                        request.protocolVersion(),
                        HttpResponseStatus.METHOD_NOT_ALLOWED,
                        Unpooled.wrappedBuffer(REFUSAL));
                response.headers().set("allow", "POST").set("content-type", "application/json");
                response.headers().set("content-length", REFUSAL.length);
                request.release();
                context.writeAndFlush(response);
            } else {
                context.fireChannelRead(message);
            }
        }
    }

    /** The handler refuses a form. TorchServe would first take it apart, for seconds, on the thread of all callers. */
    static class EmptiedForms extends ChannelInboundHandlerAdapter {
        private static final String FORM = "application/x-www-form-urlencoded";

        @Override
        public void channelRead(ChannelHandlerContext context, Object message) {
            if (message instanceof FullHttpRequest request) {
                var type = request.headers().get("content-type", "").toLowerCase(Locale.ROOT);
                if (type.startsWith(FORM) || type.startsWith("multipart/")) {
                    request.headers().set("content-type", FORM);
                    request.content().clear();
                }
            }
            context.fireChannelRead(message);
        }
    }

    /** A caller that times out, or a balancer's health check, hangs up. TorchServe would log each as an error. */
    static class QuietHangUps extends ChannelInboundHandlerAdapter {
        @Override
        public void exceptionCaught(ChannelHandlerContext context, Throwable cause) {
            if (cause instanceof IOException || cause instanceof PrematureChannelClosureException) {
                context.close();
            } else {
                context.fireExceptionCaught(cause);
            }
        }
    }

    /**
     * A body is held until it is whole, and only then is its key checked. When the unfinished ones pass the limit,
     * the oldest lose their connections: a caller's upload takes milliseconds, so those are the stalled ones.
     */
    static class Uploads extends ChannelInboundHandlerAdapter {
        private static final long MAX_BYTES = 128 << 20;
        private static final Map<Channel, Long> unfinished = new LinkedHashMap<>();
        private static long total;

        @Override
        public void channelRead(ChannelHandlerContext context, Object message) {
            if (message instanceof LastHttpContent) {
                release(context.channel());
            } else if (message instanceof HttpContent part) {
                hold(context.channel(), part.content().readableBytes());
            }
            context.fireChannelRead(message);
        }

        @Override
        public void channelInactive(ChannelHandlerContext context) {
            release(context.channel());
            context.fireChannelInactive();
        }

        private static synchronized void hold(Channel channel, long bytes) {
            unfinished.merge(channel, bytes, Long::sum);
            total += bytes;
            while (total > MAX_BYTES) {
                var oldest = unfinished.keySet().iterator().next();
                release(oldest);
                oldest.close();
            }
        }

        private static synchronized void release(Channel channel) {
            total -= unfinished.getOrDefault(channel, 0L);
            unfinished.remove(channel);
        }
    }
}
