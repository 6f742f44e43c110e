<?xml version="1.0" encoding="UTF-8"?>
<!-- Builds the rows for Storm. -->
<project xmlns="http://maven.apache.org/POM/4.0.0">
  <modelVersion>4.0.0</modelVersion>
  <parent>
    <groupId>koel.peers</groupId>
    <artifactId>peers</artifactId>
    <version>1</version>
  </parent>
  <artifactId>storm-rows</artifactId>

  <dependencies>
    <dependency>
      <groupId>koel.peers</groupId>
      <artifactId>workloads</artifactId>
      <version>1</version>
    </dependency>
    <dependency>
      <groupId>org.apache.storm</groupId>
      <artifactId>storm-server</artifactId>
      <version>${storm.version}</version>
    </dependency>
  </dependencies>
</project>
