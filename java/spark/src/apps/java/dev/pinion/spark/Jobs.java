package dev.pinion.spark;

import static dev.pinion.spark.Cluster.require;

import java.util.Arrays;
import java.util.Iterator;
import java.util.List;
import java.util.SplittableRandom;
import java.util.stream.IntStream;
import org.apache.spark.HashPartitioner;
import org.apache.spark.api.java.JavaPairRDD;
import org.apache.spark.api.java.JavaSparkContext;
import org.apache.spark.sql.Dataset;
import org.apache.spark.sql.Row;
import org.apache.spark.sql.SparkSession;
import scala.Tuple2;

/** Shuffling jobs, each of which boils its rows down to a count and a checksum. */
final class Jobs {
  /** Makes small inputs count as skewed. */
  static final String[] ADAPTIVE = {
    "spark.sql.shuffle.partitions=16",
    "spark.sql.autoBroadcastJoinThreshold=-1",
    "spark.sql.adaptive.advisoryPartitionSizeInBytes=64k",
    "spark.sql.adaptive.coalescePartitions.minPartitionSize=16k",
    "spark.sql.adaptive.skewJoin.skewedPartitionThresholdInBytes=64k",
    "spark.sql.adaptive.forceOptimizeSkewedJoin=true"
  };

  private Jobs() {}

  /** Seeded records with keys below {@code keys}, and values that do not compress. */
  static JavaPairRDD<Integer, byte[]> records(
      JavaSparkContext spark, int maps, int perMap, int keys, int valueBytes) {
    return spark
        .parallelize(IntStream.range(0, maps).boxed().toList(), maps)
        .flatMapToPair(
            map -> {
              SplittableRandom random = new SplittableRandom(map);
              return new Iterator<Tuple2<Integer, byte[]>>() {
                private int made;

                @Override
                public boolean hasNext() {
                  return made < perMap;
                }

                @Override
                public Tuple2<Integer, byte[]> next() {
                  made++;
                  byte[] value = new byte[valueBytes];
                  random.nextBytes(value);
                  return new Tuple2<>(random.nextInt(keys), value);
                }
              };
            });
  }

  /** A shuffle of 32 MiB into two partitions. */
  static JavaPairRDD<Integer, byte[]> bulk(JavaSparkContext spark) {
    return records(spark, 16, 128, 1000, 16 << 10).partitionBy(new HashPartitioner(2));
  }

  static String digest(JavaPairRDD<Integer, byte[]> rows) {
    return total(rows.mapValues(value -> (long) Arrays.hashCode(value)));
  }

  private static String total(JavaPairRDD<Integer, Long> rows) {
    return Arrays.toString(
        rows.map(row -> new long[] {1, (row._1() + 1) * row._2()})
            .fold(new long[2], (a, b) -> new long[] {a[0] + b[0], a[1] + b[1]}));
  }

  /** Sort, group-by and join, and a shuffle in which most partitions are empty. */
  static List<String> rdd(JavaSparkContext spark) {
    JavaPairRDD<Integer, Long> rows =
        records(spark, 4, 5000, 3000, 16).mapValues(value -> (long) Arrays.hashCode(value));
    return List.of(
        "sort " + rows.sortByKey(true, 4).keys().collect().hashCode(),
        "group " + total(rows.groupByKey(4).mapValues(Jobs::sumOfSquares)),
        "join " + total(rows.join(rows.reduceByKey(Long::sum, 3), 4).mapValues(Jobs::difference)),
        "empty " + digest(records(spark, 4, 50, 2, 100).partitionBy(new HashPartitioner(12))));
  }

  private static long sumOfSquares(Iterable<Long> values) {
    long sum = 0;
    for (long value : values) {
      sum += value * value;
    }
    return sum;
  }

  private static long difference(Tuple2<Long, Long> pair) {
    return 3 * pair._1() - pair._2();
  }

  /** A skewed join and a skewed rebalance, which Spark must really split, and a group-by. */
  static List<String> sql(SparkSession sql) {
    String facts = "(SELECT if(id % 4 > 0, 7, id % 500) k, hash(id) v FROM range(0, 100000, 1, 6))";
    String names = "(SELECT id k, hash(id, 1) w FROM range(0, 500, 1, 2))";
    return List.of(
        query(sql, "k, v, w", facts + " JOIN " + names + " USING (k)", "skew=true"),
        query(sql, "k, v", "(SELECT /*+ REBALANCE(k) */ * FROM " + facts + ")", "skewed"),
        query(
            sql,
            "g, n",
            "(SELECT v % 999 g, sum(k) n FROM " + facts + " GROUP BY 1)",
            "coalesced"));
  }

  /** Sums outside the query, since an aggregate would let the optimiser drop the rebalance. */
  private static String query(SparkSession sql, String columns, String from, String inPlan) {
    Dataset<Row> rows = sql.sql("SELECT hash(" + columns + ") FROM " + from);
    List<Row> hashes = rows.collectAsList();
    String plan = rows.queryExecution().executedPlan().toString();
    require(plan.contains(inPlan), "no '" + inPlan + "' in " + plan);
    return hashes.size() + " " + hashes.stream().mapToLong(row -> row.getInt(0)).sum();
  }
}
