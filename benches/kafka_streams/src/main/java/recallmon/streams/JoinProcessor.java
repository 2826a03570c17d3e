package recallmon.streams;

import java.util.Set;
import java.util.function.Function;
import org.apache.kafka.common.serialization.Serde;
import org.apache.kafka.common.serialization.Serdes;
import org.apache.kafka.streams.processor.api.Processor;
import org.apache.kafka.streams.processor.api.ProcessorContext;
import org.apache.kafka.streams.processor.api.Record;
import org.apache.kafka.streams.state.KeyValueStore;
import org.apache.kafka.streams.state.StoreBuilder;
import org.apache.kafka.streams.state.Stores;

/**
 * Joins predictions with outcomes by id, and counts the pairs. A correction first retracts the old pair.
 *
 * <p>Both topics are keyed by id and each task keeps partial counts, so nothing is repartitioned. Table joins in the DSL
 * would need a store for each side, and a repartition topic for the counts.
 */
final class JoinProcessor implements Processor<String, byte[], Void, Void> {
    static final String COUNT_STORE = "counts";
    private static final String CASE_STORE = "cases";

    private final Progress progress;
    private KeyValueStore<String, Case> cases;
    private KeyValueStore<CountKey, Long> counts;

    JoinProcessor(Progress progress) {
        this.progress = progress;
    }

    /** Only the counts are behind the record cache: a case is seldom updated twice while it is cached. */
    static Set<StoreBuilder<?>> buildStores() {
        return Set.of(
                buildStore(CASE_STORE, Serdes.String(), buildSerde(Case::toBytes, Case::fromBytes)),
                buildStore(COUNT_STORE, buildSerde(CountKey::toBytes, CountKey::fromBytes), Serdes.Long())
                        .withCachingEnabled());
    }

    /** The store is in RocksDB, and has a changelog topic. */
    private static <K, V> StoreBuilder<?> buildStore(String name, Serde<K> keySerde, Serde<V> valueSerde) {
        return Stores.keyValueStoreBuilder(Stores.persistentKeyValueStore(name), keySerde, valueSerde);
    }

    private static <T> Serde<T> buildSerde(Function<T, byte[]> encode, Function<byte[], T> decode) {
        return Serdes.serdeFrom(
                (_, value) -> value == null ? null : encode.apply(value),
                (_, bytes) -> bytes == null ? null : decode.apply(bytes));
    }

    @Override
    public void init(ProcessorContext<Void, Void> context) {
        cases = context.getStateStore(CASE_STORE);
        counts = context.getStateStore(COUNT_STORE);
    }

    @Override
    public void process(Record<String, byte[]> record) {
        Event event = Event.parseJson(record.value());
        String key = event.model() + '\0' + record.key();
        Case previous = cases.get(key) instanceof Case stored ? stored : Case.EMPTY;
        Case current = previous.applyEvent(event, record.timestamp());
        if (!current.equals(previous)) {
            cases.put(key, current);
            addToCount(event.model(), previous, -1);
            addToCount(event.model(), current, 1);
        }
        progress.countEvent();
    }

    private void addToCount(String model, Case state, long delta) {
        if (state.isPair()) {
            var key = CountKey.fromPair(model, state);
            counts.put(key, counts.get(key) instanceof Long count ? count + delta : delta);
        }
    }
}
