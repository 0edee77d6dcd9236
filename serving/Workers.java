package org.pytorch.serve.wlm;

import com.sun.management.OperatingSystemMXBean;
import io.netty.channel.EventLoopGroup;
import java.lang.management.ManagementFactory;
import java.util.Map;
import java.util.concurrent.Executors;
import java.util.concurrent.LinkedBlockingDeque;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.locks.ReentrantLock;
import org.pytorch.serve.job.Job;

/** The Python workers: how many there are. */
public class Workers {
    private static final int LOOK_MILLISECONDS = 50;
    private static final int PATIENCE = 10; // looks that found a queue, less those that found none

    private final ModelManager manager = ModelManager.getInstance();
    private final Model model;
    private final Dispatcher dispatcher;
    private int waits;

    /** Loads the archive itself, so that the queue is in place before any worker waits at it. */
    @SuppressWarnings("unchecked")
    public Workers(String archive) throws Exception {
        var loaded = manager.registerModel(archive, null);
        model = manager.getModel(loaded.getModelName(), loaded.getModelVersion());
        var queues = Model.class.getDeclaredField("jobsDb");
        var lock = Model.class.getDeclaredField("lock");
        queues.setAccessible(true);
        lock.setAccessible(true);
        dispatcher = new Dispatcher(model);
        ((Map<String, LinkedBlockingDeque<Job>>) queues.get(model)).put(Model.DEFAULT_DATA_QUEUE, dispatcher);
        // It would let only one worker's thread reach the queue.
        lock.set(model, new ReentrantLock() {
            @Override
            public void lockInterruptibly() {}
        });
    }

    /** With no `count`, one starts and more follow under load. Returns the threads that talk to them. */
    public EventLoopGroup start(Integer count) throws Exception {
        resize(count == null ? 1 : count);
        var timer = Executors.newSingleThreadScheduledExecutor();
        timer.scheduleWithFixedDelay(dispatcher::endStalled, 1, 1, TimeUnit.SECONDS);
        if (count == null) {
            timer.scheduleWithFixedDelay(this::look, 0, LOOK_MILLISECONDS, TimeUnit.MILLISECONDS);
        }
        return manager.getWorkers(model.getModelVersionName()).getFirst().backendEventGroup;
    }

    /**
     * Doubles the workers when requests keep waiting for one, up to one for each core and each 2 GB of memory. None
     * is taken away again, since it may hold records that Kafka has yet to take.
     */
    private void look() {
        var workers = manager.getWorkers(model.getModelVersionName());
        boolean started = workers.stream().allMatch(one -> one.getState() == WorkerState.WORKER_MODEL_LOADED);
        waits = started && model.getPendingRequestsInJobQueue() > 0 ? waits + 1 : Math.max(0, waits - 1);
        if (waits < PATIENCE) {
            return;
        }
        waits = 0;
        // Both figures heed a container's limits.
        var machine = ManagementFactory.getPlatformMXBean(OperatingSystemMXBean.class);
        long most = Math.min(machine.getAvailableProcessors(), Math.ceilDiv(machine.getTotalMemorySize(), 2L << 30));
        int wanted = (int) Math.min(2 * workers.size(), most);
        if (wanted > workers.size()) {
            try {
                resize(wanted);
            } catch (Exception error) {
                error.printStackTrace();
            }
        }
    }

    private void resize(int count) throws Exception {
        manager.updateModel(model.getModelName(), model.getVersion(), count, count);
    }
}
