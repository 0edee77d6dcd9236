package org.pytorch.serve.wlm; // for a WorkerThread's channel, which has no getter

import static org.pytorch.serve.wlm.WorkerState.WORKER_MODEL_LOADED;

import io.netty.channel.Channel;
import io.netty.channel.ChannelFutureListener;
import io.netty.channel.ChannelHandlerContext;
import io.netty.channel.SimpleChannelInboundHandler;
import java.util.ArrayDeque;
import java.util.Deque;
import java.util.HashSet;
import java.util.Set;
import java.util.concurrent.LinkedBlockingDeque;
import java.util.concurrent.TimeUnit;
import org.pytorch.serve.job.Job;
import org.pytorch.serve.util.messages.ModelInferenceRequest;
import org.pytorch.serve.util.messages.ModelWorkerResponse;

/**
 * The model's queue, which sends each request to a worker from the thread that queued it or read the last answer.
 * TorchServe would pass it through four more threads, each woken in turn. Its thread for a worker still starts that
 * process, has it load the handler, and replaces it if it dies.
 */
class Dispatcher extends LinkedBlockingDeque<Job> {
    private final Model model;
    // The one that was busy last comes first, since its code and data are still in the processor's caches.
    private final Deque<Worker> idle = new ArrayDeque<>();
    private final Set<Worker> busy = new HashSet<>();

    Dispatcher(Model model) {
        super(model.getJobQueueRemainingCapacity());
        this.model = model;
    }

    @Override
    public boolean offerLast(Job job) {
        boolean taken = super.offerLast(job);
        dispatch();
        return taken;
    }

    /** A worker's thread asks once it has tried to load the handler. It then sleeps here until the worker dies. */
    @Override
    public Job poll(long timeout, TimeUnit unit) throws InterruptedException {
        for (var thread : ModelManager.getInstance().getWorkers(model.getModelVersionName())) {
            if (thread.currentThread.get() == Thread.currentThread() && thread.state == WORKER_MODEL_LOADED) {
                new Worker(thread.backendChannel.getFirst()).start();
            }
        }
        while (true) {
            Thread.sleep(Long.MAX_VALUE);
        }
    }

    /** Has TorchServe replace the workers that have spent its `default_response_timeout` on one request. */
    synchronized void endStalled() {
        long oldest = System.nanoTime() - TimeUnit.SECONDS.toNanos(model.getResponseTimeout());
        for (var worker : busy.stream().filter(one -> one.askedAt - oldest < 0).toList()) {
            WorkerThread.logger.error("replacing a worker that did not answer in {} s", model.getResponseTimeout());
            worker.channel.close();
        }
    }

    private synchronized void dispatch() {
        while (!idle.isEmpty() && pollFirst() instanceof Job job) {
            idle.pop().ask(job);
        }
    }

    private class Worker extends SimpleChannelInboundHandler<ModelWorkerResponse> {
        private final BatchAggregator batch = new BatchAggregator(model);
        private final Channel channel;
        private ModelInferenceRequest request;
        private long askedAt;

        Worker(Channel channel) {
            this.channel = channel;
        }

        void start() {
            channel.eventLoop().execute(() -> {
                if (channel.isActive()) {
                    channel.pipeline().addBefore(channel.pipeline().lastContext().name(), "answers", this);
                    rest();
                }
            });
        }

        void ask(Job job) {
            busy.add(this);
            askedAt = System.nanoTime();
            batch.jobs.put(job.getJobId(), job);
            request = new ModelInferenceRequest(model.getModelName());
            request.addRequest(job.getPayload());
            channel.writeAndFlush(request).addListener(ChannelFutureListener.CLOSE_ON_FAILURE);
        }

        @Override
        protected void channelRead0(ChannelHandlerContext context, ModelWorkerResponse answer) {
            batch.sendResponse(answer);
            rest();
        }

        @Override
        public void channelInactive(ChannelHandlerContext context) {
            synchronized (Dispatcher.this) {
                idle.remove(this);
                if (busy.remove(this)) {
                    batch.sendError(request, "Worker died.", 500);
                }
            }
            context.fireChannelInactive();
        }

        private void rest() {
            synchronized (Dispatcher.this) {
                busy.remove(this);
                idle.push(this);
                dispatch();
            }
        }
    }
}
