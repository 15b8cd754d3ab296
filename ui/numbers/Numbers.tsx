import * as React from 'react';

import { useLoad } from '../common/hooks';
import { Loading } from '../common/Loading';
import { LinkButton } from '../common/parts';
import { taskLog, type Run } from '../common/run';
import { number } from '../records/format';
import { NumberTable } from './NumberTable';
import { taskRow } from './table';

/** What each of a run's tasks has reported, beside the arguments that differ. */
export function Numbers({ run }: { run: Run }): React.JSX.Element {
  return (
    <Loading of={useLoad(run.source.numbers, run.isLive)}>
      {({ tasks, total }) => (
        <>
          <NumberTable
            noun="Task"
            rows={tasks.map(task => taskRow(task, run.now))}
            links={({ task, name }) => (
              <LinkButton aria-label={`Log of ${name}`} onClick={() => run.showLog(taskLog(task))}>
                Log
              </LinkButton>
            )}
            remark={({ task }) => task.error && <span className="raylab-Failed">{task.error}</span>}
          />
          {total > tasks.length && (
            <p className="raylab-Quiet">
              {tasks.length
                ? `These are the latest ${number(tasks.length)} of ${number(total)}, with the lowest and the highest of each number.`
                : "These numbers come from a library's workers, or were not kept."}
            </p>
          )}
        </>
      )}
    </Loading>
  );
}
