import com.sun.management.OperatingSystemMXBean;
import java.lang.management.ManagementFactory;
import java.util.Deque;
import java.util.Map;
import java.util.concurrent.ConcurrentLinkedDeque;
import java.util.concurrent.Executors;
import java.util.concurrent.LinkedBlockingDeque;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.locks.LockSupport;
import java.util.concurrent.locks.ReentrantLock;
import org.pytorch.serve.job.Job;
import org.pytorch.serve.wlm.Model;
import org.pytorch.serve.wlm.ModelManager;
import org.pytorch.serve.wlm.WorkerState;

/** The Python workers: how many there are, and which of them gets a request. */
class Workers {
    private static final int LOOK_MILLISECONDS = 50;
    private static final int PATIENCE = 10; // looks that found a queue, less those that found none

    private final ModelManager manager = ModelManager.getInstance();
    private final Model model;
    private int waits;

    /** Loads the archive itself, so that the queue is in place before any worker waits at it. */
    @SuppressWarnings("unchecked")
    Workers(String archive) throws Exception {
        var loaded = manager.registerModel(archive, null);
        model = manager.getModel(loaded.getModelName(), loaded.getModelVersion());
        var queues = Model.class.getDeclaredField("jobsDb");
        var lock = Model.class.getDeclaredField("lock");
        queues.setAccessible(true);
        lock.setAccessible(true);
        ((Map<String, LinkedBlockingDeque<Job>>) queues.get(model))
                .put(Model.DEFAULT_DATA_QUEUE, new WarmestFirst(model.getJobQueueRemainingCapacity()));
        // It lets one worker at a time wait for a batch, which makes them take turns. Batches here have one request.
        lock.set(model, new ReentrantLock() {
            @Override
            public void lockInterruptibly() {}
        });
    }

    /** With no `count`, one starts and more follow under load. */
    void start(Integer count) throws Exception {
        resize(count == null ? 1 : count);
        if (count == null) {
            Executors.newSingleThreadScheduledExecutor()
                    .scheduleWithFixedDelay(this::look, 0, LOOK_MILLISECONDS, TimeUnit.MILLISECONDS);
        }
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

    /**
     * A request goes to the idle worker that was busy last, whose code and data are still in the processor's
     * caches. One that has waited its turn takes up to half as long again.
     */
    private static class WarmestFirst extends LinkedBlockingDeque<Job> {
        private final Deque<Thread> idle = new ConcurrentLinkedDeque<>();

        WarmestFirst(int capacity) {
            super(capacity);
        }

        @Override
        public boolean offerLast(Job job) {
            boolean taken = super.offerLast(job);
            wake();
            return taken;
        }

        @Override
        public boolean offerFirst(Job job) {
            boolean taken = super.offerFirst(job);
            wake();
            return taken;
        }

        /** Workers ask with no time limit. One whose process has died is interrupted. */
        @Override
        public Job poll(long timeout, TimeUnit unit) throws InterruptedException {
            idle.push(Thread.currentThread());
            try {
                while (!Thread.interrupted()) {
                    if (pollFirst() instanceof Job job) {
                        return job;
                    }
                    LockSupport.park(this);
                }
                throw new InterruptedException();
            } finally {
                idle.remove(Thread.currentThread());
                wake(); // this one may have been woken for more requests than it takes
            }
        }

        private void wake() {
            if (!isEmpty()) {
                LockSupport.unpark(idle.peek());
            }
        }
    }
}
