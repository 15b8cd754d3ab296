import * as React from 'react';

import { useLoad } from '../common/hooks';
import { Loading } from '../common/Loading';
import { taskLog, type Run } from '../common/run';
import { exactDuration, number } from '../records/format';
import type { Curve, TaskPage } from '../records/wire';
import { taskName } from '../records/wording';
import { Lanes } from '../usage/Lanes';
import { layOut } from './lanes';

export function Timeline({ run }: { run: Run }): React.JSX.Element {
  const loaded = useLoad(run.source.timeline, run.isLive);
  return <Loading of={loaded}>{page => <Chart page={page} run={run} />}</Loading>;
}

function Chart({ page, run }: { page: TaskPage; run: Run }): React.JSX.Element {
  const lanes = layOut(page.tasks, run.now);
  const spans = lanes.flatMap(lane => lane.rows.flat());
  if (!spans.length) {
    return <p className="raylab-Quiet">No task has started.</p>;
  }
  const start = Math.min(...spans.map(span => span.start));
  const length = Math.max(...spans.map(span => span.end)) - start || 0.001;
  const percentOfChart = (seconds: number) => `${(100 * seconds) / length}%`;
  return (
    <>
      <div className="raylab-Timeline">
        {lanes.map(({ kind, id, rows }) => (
          <React.Fragment key={`${kind}/${id}`}>
            <span className="raylab-Timeline-label">
              {kind} {id}
            </span>
            <div className="raylab-Timeline-lane" role="group" aria-label={`${kind} ${id}`}>
              <Utilization
                curve={page.utilization.find(({ name }) => kind === 'GPU' && name === id)}
                start={start}
                length={length}
              />
              {rows.map((row, index) => (
                <div key={index} className="raylab-Timeline-row">
                  {row.map(({ task, start: from, end }) => {
                    const name = taskName(task);
                    const description = `${name}: ${task.state}, ${exactDuration(end - from)}`;
                    return (
                      <button
                        key={task.id}
                        type="button"
                        className={`raylab-Span raylab-mod-${task.state}`}
                        style={{
                          left: percentOfChart(from - start),
                          width: percentOfChart(end - from)
                        }}
                        title={description}
                        aria-label={description}
                        onClick={() => run.showLog(taskLog(task))}
                      >
                        {task.state === 'finished' ? name : `${name} ${task.state}`}
                      </button>
                    );
                  })}
                </div>
              ))}
            </div>
          </React.Fragment>
        ))}
        <Lanes nodes={page.nodes} since={start} until={start + length} />
        <span />
        <div className="raylab-Timeline-axis" aria-hidden="true">
          {[0, 1, 2, 3, 4].map(tick => (
            <span key={tick}>{tick ? exactDuration((tick * length) / 4) : '0'}</span>
          ))}
        </div>
      </div>
      {page.utilization.length > 0 && (
        <p className="raylab-Quiet">Shading shows each GPU&apos;s utilization, from 0 to 100 %.</p>
      )}
      {page.total > page.tasks.length && (
        <p className="raylab-Quiet">
          The last {number(page.tasks.length)} of {number(page.total)} tasks.
        </p>
      )}
    </>
  );
}

/** Draws a GPU's utilization behind its lane, each reading back to the one before it. */
function Utilization(props: { curve?: Curve; start: number; length: number }): React.ReactNode {
  const { curve, start, length } = props;
  if (!curve) {
    return null;
  }
  const { steps, values } = curve;
  const gaps = steps.slice(1).map((step, index) => step - steps[index]!);
  // A gap far above the usual one is a time in which the run did not hold this GPU.
  const longest = 2 * ([...gaps].sort((a, b) => a - b)[gaps.length >> 1] ?? 0.5);
  const mean = values.reduce((sum, value) => sum + value, 0) / values.length;
  return (
    <svg
      className="raylab-Timeline-load"
      viewBox={`0 0 ${length} 100`}
      preserveAspectRatio="none"
      role="img"
      aria-label={`Utilization, ${Math.round(mean)} % on average`}
    >
      {values.map((value, index) => {
        const width = Math.min(longest, gaps[index - 1] ?? longest / 2);
        const x = steps[index]! - start - width;
        return <rect key={index} x={x} y={100 - value} width={width} height={value} />;
      })}
    </svg>
  );
}
