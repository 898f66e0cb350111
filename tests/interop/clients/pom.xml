<?xml version="1.0" encoding="UTF-8"?>
<!-- Names the libraries of WithJetcd.java. scripts/interop copies them to build/interop/jetcd. -->
<project>
  <modelVersion>4.0.0</modelVersion>
  <groupId>bulkhead</groupId>
  <artifactId>client-tests</artifactId>
  <version>0</version>
  <packaging>pom</packaging>
  <dependencies>
    <dependency>
      <groupId>io.etcd</groupId>
      <artifactId>jetcd-core</artifactId>
      <version>0.8.5</version>
    </dependency>
  </dependencies>
  <build>
    <plugins>
      <plugin>
        <artifactId>maven-dependency-plugin</artifactId>
        <version>3.6.1</version>
      </plugin>
    </plugins>
  </build>
</project>
