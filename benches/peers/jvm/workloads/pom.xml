<?xml version="1.0" encoding="UTF-8"?>
<!-- Builds the user logic that the JVM peers share. -->
<project xmlns="http://maven.apache.org/POM/4.0.0">
  <modelVersion>4.0.0</modelVersion>
  <parent>
    <groupId>koel.peers</groupId>
    <artifactId>peers</artifactId>
    <version>1</version>
  </parent>
  <artifactId>workloads</artifactId>

  <dependencies>
    <dependency>
      <groupId>it.unimi.dsi</groupId>
      <artifactId>fastutil-core</artifactId>
      <version>8.5.15</version>
    </dependency>
  </dependencies>
</project>
