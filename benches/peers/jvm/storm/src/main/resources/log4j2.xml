<?xml version="1.0" encoding="UTF-8"?>
<!-- Keeps Storm's log off stdout, which carries the result. -->
<Configuration>
  <Appenders>
    <Console name="stderr" target="SYSTEM_ERR"/>
  </Appenders>
  <Loggers>
    <Root level="error">
      <AppenderRef ref="stderr"/>
    </Root>
  </Loggers>
</Configuration>
