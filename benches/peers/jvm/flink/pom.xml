<?xml version="1.0" encoding="UTF-8"?>
<!-- Builds the rows for Flink. -->
<project xmlns="http://maven.apache.org/POM/4.0.0">
  <modelVersion>4.0.0</modelVersion>
  <parent>
    <groupId>koel.peers</groupId>
    <artifactId>peers</artifactId>
    <version>1</version>
  </parent>
  <artifactId>flink-rows</artifactId>

  <dependencies>
    <dependency>
      <groupId>koel.peers</groupId>
      <artifactId>workloads</artifactId>
      <version>1</version>
    </dependency>
    <dependency>
      <groupId>org.apache.flink</groupId>
      <artifactId>flink-clients</artifactId>
      <version>${flink.version}</version>
    </dependency>
    <dependency>
      <groupId>org.slf4j</groupId>
      <artifactId>slf4j-simple</artifactId>
      <version>1.7.36</version>
    </dependency>
  </dependencies>
</project>
