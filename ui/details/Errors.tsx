import * as React from 'react';

import { plural } from '../format';
import { useLoad } from '../hooks';
import { LinkButton } from '../parts';
import { actorIdOf } from '../records';
import type { Run } from '../run';
import type { ErrorGroup } from '../wire';
import { Loading } from './Loading';

export function Errors({ run }: { run: Run }): React.JSX.Element {
  const hasFailed = run.cell.state === 'failed';
  return (
    <Loading of={useLoad(run.source.errors, run.isLive)}>
      {groups =>
        groups.length ? (
          groups.map(group => (
            <Group
              key={JSON.stringify([group.task_id, group.function, group.cause])}
              group={group}
              isOnly={groups.length === 1}
              run={run}
            />
          ))
        ) : (
          <p className="raylab-Quiet">
            {hasFailed ? 'Ray has no record of the cause.' : 'No task has failed.'}
          </p>
        )
      }
    </Loading>
  );
}

function Group(props: { group: ErrorGroup; isOnly: boolean; run: Run }): React.JSX.Element {
  const { group, run } = props;
  const { count, task_id: id, function: name } = group;
  // The failure of an actor, a rank, a trial or a whole workload is not that of a task.
  const isTask = id && !actorIdOf(id);
  const times = count > 1 ? `, ${plural(count, 'time')}` : '';
  return (
    <div className="raylab-Callout raylab-mod-error">
      <p>
        <strong>{group.cause}</strong>
      </p>
      <p className="raylab-Quiet">
        {isTask ? `${plural(count, 'task')} of ${name}` : `In ${name}${times}`}
        {id && (
          <>
            {' · '}
            <LinkButton onClick={() => run.showLog({ id, name })}>
              {isTask || count > 1 ? 'Log of the first' : 'Log'}
            </LinkButton>
          </>
        )}
      </p>
      {group.hint && <p>Hint: {group.hint}</p>}
      {group.traceback && (
        <details open={props.isOnly}>
          <summary>Traceback</summary>
          <pre className="raylab-Pre" tabIndex={0}>
            {group.traceback}
          </pre>
        </details>
      )}
    </div>
  );
}
