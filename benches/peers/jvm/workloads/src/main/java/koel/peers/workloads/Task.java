// The command line that every benchmark program takes.

package koel.peers.workloads;

/** Work and the parallelism to run it at. Only {@link Words} is ever {@code tracked}. */
public record Task(int threads, Work work, boolean tracked) {
  private static final String USAGE =
      """
      usage: PROGRAM keyed-words THREADS FILE
             PROGRAM wordcount THREADS FILE
             PROGRAM tracked-words THREADS FILE
             PROGRAM orders THREADS TUPLES KEYS even|skewed
             PROGRAM latency THREADS RATE SECONDS [WARM_UP_SECONDS]
             PROGRAM nexmark THREADS QUERY EVENTS
      """;

  /** Long enough for the JIT compiler to settle. */
  private static final long WARM_UP_SECONDS = 10;

  /** Parses the arguments, or prints the usage and exits with status 2. */
  public static Task fromArguments(String... args) {
    try {
      Work work = parseWork(args);
      return new Task(positive(args[1]), work, args[0].equals("tracked-words"));
    } catch (IllegalArgumentException error) {
      System.err.print(error.getMessage() + "\n" + USAGE);
      System.exit(2);
      throw error;
    }
  }

  /** The work as a job, for an engine that runs nothing else. */
  public Job<?> job() {
    if (work instanceof Job<?> job) {
      return job;
    }
    throw new IllegalArgumentException("this program has no Nexmark queries");
  }

  private static Work parseWork(String... args) {
    String work = args.length == 0 ? "" : args[0];
    if (args.length == 3 && work.matches("keyed-words|wordcount|tracked-words")) {
      return new Words(args[2], work.equals("wordcount"));
    }
    if (args.length == 5 && work.equals("orders") && args[4].matches("even|skewed")) {
      return new Orders(Long.parseLong(args[2]), positive(args[3]), args[4].equals("skewed"));
    }
    if ((args.length == 4 || args.length == 5) && work.equals("latency")) {
      long warmUp = args.length == 5 ? Long.parseLong(args[4]) : WARM_UP_SECONDS;
      return new Ticks(positive(args[2]), Long.parseLong(args[3]), warmUp);
    }
    if (args.length == 4 && work.equals("nexmark")) {
      return new Work.Nexmark(Integer.parseInt(args[2]), Long.parseLong(args[3]));
    }
    throw new IllegalArgumentException("cannot run `" + String.join(" ", args) + "`");
  }

  private static int positive(String text) {
    int number = Integer.parseInt(text);
    if (number <= 0) {
      throw new IllegalArgumentException("`" + text + "` must be above zero");
    }
    return number;
  }
}
