import { HTMLSelect } from '@jupyterlab/ui-components';
import * as React from 'react';

import type { Profile } from '../records/wire';
import { profileLabel } from '../records/wording';

interface Props {
  profiles: readonly Profile[];
  value: string;
  description: string;
  isDisabled: boolean;
  onPick: (name: string) => void;
}

export function ProfilePicker(props: Props): React.JSX.Element {
  const { profiles, value, description } = props;
  const own = profiles.filter(p => !p.remote);
  const id = React.useId();
  return (
    <>
      <label htmlFor={id}>Accelerator</label>
      <HTMLSelect
        id={id}
        value={value}
        disabled={props.isDisabled}
        aria-describedby={description ? `${id}description` : undefined}
        onChange={event => props.onPick(event.target.value)}
      >
        {!profiles.some(({ name }) => name === value) && <option value={value}>{value}</option>}
        <Options label="Available" profiles={own.filter(p => p.available)} />
        <Options label="On request" profiles={profiles.filter(p => p.remote && !p.existing)} />
        <Options label="Existing clusters" profiles={profiles.filter(p => p.existing)} />
        <Options label="Not on this machine" profiles={own.filter(p => !p.available)} />
      </HTMLSelect>
      {description && (
        <p id={`${id}description`} className="raylab-Quiet">
          {description}
        </p>
      )}
    </>
  );
}

function Options(props: { label: string; profiles: Profile[] }): React.JSX.Element | null {
  if (!props.profiles.length) {
    return null;
  }
  return (
    <optgroup label={props.label}>
      {props.profiles.map(profile => (
        <option key={profile.name} value={profile.name}>
          {profileLabel(profile)}
        </option>
      ))}
    </optgroup>
  );
}
