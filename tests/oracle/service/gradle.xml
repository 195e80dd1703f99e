<?xml version="1.0" encoding="UTF-8"?>
<testsuite name="SumsTest" tests="4" skipped="1" failures="2" errors="0" time="0.046">
  <properties/>
  <testcase name="passes" classname="SumsTest" time="0.004"/>
  <testcase name="crashes" classname="SumsTest" time="0.033">
    <failure message="java.lang.NumberFormatException: For input string: &quot;lots&quot;" type="java.lang.NumberFormatException">java.lang.NumberFormatException: For input string: &quot;lots&quot;
</failure>
  </testcase>
  <testcase name="differs" classname="SumsTest" time="0.0">
    <failure message="org.junit.ComparisonFailure: expected:&lt;0.[3]&gt; but was:&lt;0.[4]&gt;" type="org.junit.ComparisonFailure">org.junit.ComparisonFailure: expected:&lt;0.[3]&gt; but was:&lt;0.[4]&gt;
</failure>
  </testcase>
  <testcase name="ignored" classname="SumsTest" time="0.0">
    <skipped/>
  </testcase>
  <system-out><![CDATA[]]></system-out>
  <system-err><![CDATA[]]></system-err>
</testsuite>
